/* Devices and streams.
 *
 * A device is a CUDA GPU (its primary context), or `host`: ordinary RAM and worker threads that
 * follow the same rules. No call needs a current CUDA context, and none changes it.
 * In a forked child, closing an inherited handle does nothing, and other calls on it return
 * VRAMP_ERROR_FORKED.
 */
#ifndef VRAMP_DEVICE_H
#define VRAMP_DEVICE_H

#include <vramp/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vramp_device vramp_device;
typedef struct vramp_stream vramp_stream;

typedef struct vramp_device_options {
    size_t struct_size;
    /* "host", "cuda" or "cuda:N". NULL: $VRAMP_DEVICE, else the first GPU, else `host`.
     * A request for `cuda` never falls back to `host`. */
    const char *name;
    /* The most that all pools and managed memory on this handle hold together. 0: $VRAMP_LIMIT,
     * else whatever the device has free at the time, less headroom for libraries such as cuBLAS. */
    size_t limit_bytes;
    /* The size of a `host` device; untouched bytes cost no RAM. 0: half the available RAM. */
    size_t host_bytes;
} vramp_device_options;

typedef enum vramp_backend {
    VRAMP_BACKEND_HOST = 1,
    VRAMP_BACKEND_CUDA = 2
} vramp_backend;

typedef struct vramp_device_info {
    size_t struct_size;
    char name[16];   /* "host" or "cuda:N" */
    char model[112]; /* such as "NVIDIA H200" */
    vramp_backend backend;
    int ordinal;        /* N; 0 on `host` */
    int driver_version; /* such as 13000; 0 on `host` */
    int maps_chunks;    /* nonzero with virtual memory management; without, pools are plain */
    size_t total_bytes;
    size_t free_bytes;
    size_t held_bytes;   /* by pools and managed memory on this handle */
    size_t others_bytes; /* by all else: other processes, and this one's context and cudaMalloc */
    size_t limit_bytes;  /* the most that they could hold now */
} vramp_device_info;

/* The number of GPUs. A machine with no driver has 0, which is no error. */
vramp_status vramp_device_count(int *out);

/* May block while the driver starts. On failure *out is NULL. */
vramp_status vramp_device_open(const vramp_device_options *options, vramp_device **out);

/* Gives up the handle. The device lives on until all that was made on it is gone too, and then
 * waits for work still queued on `host`. NULL is allowed. */
void vramp_device_close(vramp_device *device);

/* Fills `info`, up to its struct_size. */
vramp_status vramp_device_query(vramp_device *device, vramp_device_info *info);

/* Changes the limit; 0 is the default, with headroom. Memory already held is not taken back. */
vramp_status vramp_device_set_limit(vramp_device *device, size_t limit_bytes);

/* Blocks until all work on the device is done. Refused during a graph capture. */
vramp_status vramp_device_synchronize(vramp_device *device);

/* The special CUDA handles, on both backends. NULL also means the legacy stream. */
#define VRAMP_HANDLE_LEGACY ((void *)0x1)
#define VRAMP_HANDLE_PER_THREAD ((void *)0x2)

/* A flag of vramp_stream_wrap: the handle may be destroyed, and even come back as another
 * stream, between any two calls. Each call then asks the driver which stream it is, and each
 * free records an event, which costs a few hundred nanoseconds. The per-thread handle is always
 * bare: it means the stream of whichever thread makes the call. */
#define VRAMP_STREAM_BARE 1U

/* Makes a new stream, which does not synchronize with the legacy stream. */
vramp_status vramp_stream_create(vramp_device *device, vramp_stream **out);

/* Wraps the caller's cudaStream_t or CUstream, which stays the caller's. Unless it is bare, close
 * the wrapper before destroying the handle. Wrap a stream once: two wrappers are safe, but count
 * as two streams. */
vramp_status vramp_stream_wrap(vramp_device *device, void *handle, unsigned flags,
                               vramp_stream **out);

/* Does not wait: queued work goes on, and blocks freed on the stream stay protected until it is
 * done. Destroys the handle only if vramp_stream_create made it. NULL is allowed. */
void vramp_stream_close(vramp_stream *stream);

/* For launching kernels: cast it to cudaStream_t. */
void *vramp_stream_handle(const vramp_stream *stream);

/* Blocks until the work queued so far is done. */
vramp_status vramp_stream_synchronize(vramp_stream *stream);

/* Later work on `stream` waits for the work queued so far on `other`. Does not block. */
vramp_status vramp_stream_wait(vramp_stream *stream, vramp_stream *other);

/* Queues a copy between any two of device, pinned and ordinary memory, which must not overlap.
 * A copy with ordinary memory may block, as in CUDA. */
vramp_status vramp_stream_copy(vramp_stream *stream, void *to, const void *from, size_t bytes);

/* The same for `rows` rows of `width` bytes. A pitch is the distance between rows, in bytes. */
vramp_status vramp_stream_copy_2d(vramp_stream *stream, void *to, size_t to_pitch, const void *from,
                                  size_t from_pitch, size_t width, size_t rows);

/* Queues filling device memory with a 32-bit pattern. `to` is a multiple of 4; `bytes` need not
 * be, and then the last word is cut short. */
vramp_status vramp_stream_fill(vramp_stream *stream, void *to, uint32_t pattern, size_t bytes);

/* Queues the reverse of a fill: sets *differs to 1 if any byte is not the pattern's, and leaves it
 * alone otherwise. `differs` points to device or pinned memory. On a GPU the first call loads a
 * kernel, which may wait for the device. */
vramp_status vramp_stream_compare(vramp_stream *stream, const void *data, uint32_t pattern,
                                  size_t bytes, uint32_t *differs);

/* Queues a C function, which runs on another thread and must not call vramp or CUDA. On `host`
 * this is how kernels run: it may touch device memory. On a GPU it may not. */
vramp_status vramp_stream_call(vramp_stream *stream, void (*function)(void *), void *context);

#ifdef __cplusplus
}
#endif
#endif
