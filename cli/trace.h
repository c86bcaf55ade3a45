/* A trace in memory: the rows of a CSV file (docs/traces.md), ready to replay on any allocator.
 *
 * Pointers become block numbers and stream handles become indices, so a replay needs two arrays
 * and no look-up. The events are known to be consistent: a block is allocated once, and then freed
 * once. Only a block that the file gives a null pointer, and so has 0 bytes, is never freed.
 */
#ifndef VRAMP_CLI_TRACE_H
#define VRAMP_CLI_TRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In place of a stream index: a plain call, which names no stream. */
#define TRACE_NO_STREAM UINT16_MAX

typedef struct trace_event {
    uint64_t bytes;        /* as requested; a free repeats its block's size */
    uint32_t block;        /* blocks are numbered from 0, in order of allocation */
    uint32_t line;         /* in the file, from 1; 0 for the free of a leftover */
    uint16_t stream;       /* below stream_count, or TRACE_NO_STREAM */
    uint16_t alloc_stream; /* where the block was allocated: a free elsewhere must be ordered */
    bool is_free;
} trace_event;

typedef struct trace_log {
    /* The file's events, then a free for each leftover (a block that the file never frees), on its
     * own stream and in order of allocation. Running them all leaves nothing live. */
    trace_event *events;
    size_t event_count;
    size_t leftover_count; /* the last so many of the events */
    size_t block_count;    /* the number of allocations */
    size_t stream_count;
    size_t failure_count;     /* `allocate failure` rows, which are not events */
    uint64_t peak_live_bytes; /* exact, and at most INT64_MAX */
} trace_log;

typedef struct trace_error {
    bool out_of_memory; /* the host's fault, not the file's */
    uint32_t line;      /* 0 if no line is to blame */
    char message[400];  /* the cause, after "line N: " if there is one; without the file's name */
} trace_error;

/* Reads a plain or gzip file; "-" is standard input. On failure *log is empty. */
bool trace_read(const char *path, trace_log *log, trace_error *error);

/* Frees the events and leaves *log empty. */
void trace_release(trace_log *log);

#ifdef __cplusplus
}
#endif
#endif
