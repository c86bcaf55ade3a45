/* The `host` backend: a device made of RAM and threads. It refuses what CUDA refuses, so that
 * passing here predicts passing there. Its parts share this state:
 *   host_memory.c  addresses, chunks, plain and pinned memory
 *   host_stream.c  streams and events
 *   host_copy.c    the work that streams do
 */
#ifndef VR_HOST_H
#define VR_HOST_H

#include "base/error.h"
#include "base/memory.h"
#include "device/driver.h"

#include <errno.h>
#include <pthread.h>

typedef struct vr_host_chunk vr_host_chunk;
typedef struct vr_host_queue vr_host_queue;

typedef enum vr_host_kind {
    VR_HOST_RESERVED,
    VR_HOST_MAPPED,     /* a chunk, not yet accessible */
    VR_HOST_ACCESSIBLE, /* a chunk */
    VR_HOST_PLAIN,
    VR_HOST_PINNED,
    VR_HOST_REGISTERED /* the caller's memory, pinned */
} vr_host_kind;

typedef struct vr_host_range {
    uintptr_t start, end;
    vr_host_kind kind;
    vr_host_chunk *chunk;
} vr_host_range;

/* In address order, and disjoint. */
typedef VR_VECTOR(vr_host_range) vr_host_ranges;

typedef struct vr_host {
    pthread_mutex_t memory_lock;
    int file; /* a sparse memfd, of which each chunk has a range */
    size_t file_bytes, total_bytes, used_bytes;
    vr_host_ranges reservations, mappings;
    vr_host_chunk *chunks;

    pthread_mutex_t stream_lock;
    VR_VECTOR(vr_host_queue *) queues;
    VR_VECTOR(vr_host_queue *) handles; /* NULL where a stream was destroyed */
    bool closing;
} vr_host;

/* One piece of a stream's work: `run` is called with the task, on the stream's thread. */
typedef struct vr_host_task {
    void (*run)(const struct vr_host_task *task);
    union {
        vr_copy_2d copy;
        vr_terms terms;
        vr_restore restore;
    };
    uint32_t pattern;
    void (*function)(void *);
    void *context;
} vr_host_task;

#define vr_host_refuse(...) vr_fail_driver(VRAMP_ERROR_DRIVER, EINVAL, "host device: " __VA_ARGS__)

/* Whether a stream could work on these bytes; *ordinary says if they are neither device nor pinned
 * memory. */
vramp_status vr_host_classify(vr_host *host, const void *address, size_t bytes, bool *ordinary);
vramp_status vr_host_enqueue(vr_host *host, void *stream, const vr_host_task *task);
vramp_status vr_host_synchronize(void *self);
vramp_status vr_host_stream_synchronize(void *self, void *stream);

/* Each part fills in its own operations. */
void vr_host_memory_ops(vr_driver_ops *ops);
void vr_host_stream_ops(vr_driver_ops *ops);
void vr_host_copy_ops(vr_driver_ops *ops);
void vr_host_memory_close(vr_host *host);
void vr_host_stream_close(vr_host *host);

#endif
