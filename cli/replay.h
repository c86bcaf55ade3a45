/* Replays a trace on a pool, and searches for the least limit at which it completes.
 * Nothing here prints. */
#ifndef VRAMP_CLI_REPLAY_H
#define VRAMP_CLI_REPLAY_H

#include "trace.h"

#include <vramp/vramp.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A pool's limit is a multiple of this. */
#define REPLAY_LIMIT_STEP ((size_t)2 << 20)

/* A pass runs every event, the leftovers' frees included, and then waits for the device. */
typedef struct replay_pass {
    uint64_t calls; /* to allocate and free */
    uint64_t ns;    /* that they took, without the final wait */
    uint64_t driver_calls;
    uint64_t stream_waits;
    uint64_t host_waits;
    uint64_t peak_live_bytes; /* exact, from this pass's sizes */
    uint64_t peak_held_bytes;
    uint64_t peak_spilled_bytes;
} replay_pass;

typedef struct replay_options {
    unsigned passes; /* 0: one */
    bool verify;     /* fill each block, and check it before its free */
    double jitter;   /* from 0 to below 1: see replay_jittered */
    uint64_t seed;
    /* Optional reports of progress. `pass` counts from 0. */
    void (*on_pass)(void *context, unsigned pass, const replay_pass *figures);
    void (*on_try)(void *context, size_t limit_bytes, bool completed);
    void *context;
} replay_options;

typedef struct replay_failure {
    vramp_status status; /* VRAMP_OK if it is `damaged` */
    bool damaged;        /* a block lost its pattern */
    uint32_t line;       /* of the trace; 0 if no row is to blame */
    char message[640];
} replay_failure;

typedef struct replay_result {
    replay_pass *passes; /* those that completed */
    unsigned pass_count;
    uint64_t peak_live_bytes;    /* over all passes begun; for a failed one, what it would reach */
    uint64_t peak_held_bytes;    /* over all passes begun */
    uint64_t peak_spilled_bytes; /* the same */
    uint64_t spill_limit_bytes;  /* the pool's */
    replay_failure failure;
} replay_result;

/* Replays on `pool`, which is on `device`, with a new stream for each of the trace's. Resets the
 * pool's peaks, and leaves no block of its own live. Release *result whatever this returns. */
bool replay_run(const trace_log *log, vramp_device *device, vramp_pool *pool,
                const replay_options *options, replay_result *result);

void replay_result_release(replay_result *result);

/* Finds a limit, within the device's, at which all passes complete while one step less does not.
 * Each try makes a pool from `pool_options` (NULL: the defaults), and none verifies. Success is not
 * strictly monotonic in the limit, so a lucky lower one may exist. Tries may spill as the options
 * allow. A trace of no bytes gives 0. */
bool replay_find_limit(const trace_log *log, vramp_device *device,
                       const vramp_pool_options *pool_options, const replay_options *options,
                       size_t *least_bytes, replay_failure *failure);

/* `bytes` scaled by a factor from 1 - jitter to 1 + jitter, which depends only on the arguments:
 * equal sizes stay equal within a pass, as when a model sees a new batch. Only 0 gives 0. */
uint64_t replay_jittered(uint64_t bytes, double jitter, uint64_t seed, unsigned pass);

/* The exact peak of live bytes in one pass, with its jitter. */
uint64_t replay_peak_live(const trace_log *log, const replay_options *options, unsigned pass);

/* Records a failed vramp call, with the library's message. Returns false. */
bool replay_fail(replay_failure *failure, vramp_status status, uint32_t line);

#ifdef __cplusplus
}
#endif
#endif
