/* A subject is a kind of allocator under test, and an allocator is one fresh instance of it.
 *
 * Every case reaches every subject through the same two indirect calls. They add the same
 * nanosecond or two to each, and keep the compiler from removing an allocation. Failures are
 * sticky, so that timed loops hold no checks: look at allocator_failed between batches.
 */
#ifndef VRAMP_BENCH_POOL_SUBJECT_H
#define VRAMP_BENCH_POOL_SUBJECT_H

#include <stdbool.h>

#include <vramp/vramp.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct allocator allocator;

/* One stream, in the form that vramp takes and in the form that its peers do. */
typedef struct lane {
    vramp_stream *stream;
    void *handle;
} lane;

typedef struct subject {
    const char *name;
    /* Returns the state that the other operations get, or NULL after allocator_fail. */
    void *(*open)(allocator *owner, vramp_device *device, int ordinal);
    /* Gives all memory back to the driver. No block is live, and the device is idle. */
    void (*close)(void *state);
    /* Returns NULL after allocator_fail. */
    void *(*alloc)(void *state, size_t bytes, const lane *on);
    /* NULL is allowed. */
    void (*free)(void *state, void *block, const lane *on);
    /* Optional: each further thread calls it before it allocates. */
    void (*enter_thread)(void *state);
    /* Optional: the most memory held so far. Only for subjects that traces are replayed on. */
    size_t (*peak_held)(void *state);
} subject;

extern const subject subject_vramp;
extern const subject subject_malloc;
extern const subject subject_cuda_malloc;
extern const subject subject_cuda_async;
extern const subject subject_cub;

/* Records the allocator's first failure. Any thread may call it. */
void allocator_fail(allocator *owner, const char *call, const char *why);

#ifdef __cplusplus
}
#endif
#endif
