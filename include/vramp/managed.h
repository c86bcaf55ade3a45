/* Managed memory: one pointer for the CPU and the GPU, to buffers that may be larger than the card.
 *
 * The CPU uses a *buffer* like any array, at any time. Kernels cannot fault, so each launch lies
 * between an acquire and a release of the ranges that it uses; together these are a *lease*. Data
 * moves in pages of 4 KiB, and only when the other side has changed it. docs/managed.md is the
 * guide.
 *
 * A system call such as `read` needs a host lease, or it may fail with EFAULT; so does a thread
 * that blocks SIGSEGV, or it is killed. A CUDA call such as cudaMemcpy sees the device's side, and
 * so needs a lease on its stream. A stream callback must not touch a buffer from the CPU.
 *
 * A forked child has none of the buffers, and dies if it touches one. There, freeing, releasing and
 * destroying succeed and do nothing; other calls return VRAMP_ERROR_FORKED.
 */
#ifndef VRAMP_MANAGED_H
#define VRAMP_MANAGED_H

#include <vramp/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A set of buffers, and the devices that they move between. */
typedef struct vramp_managed vramp_managed;

#define VRAMP_MANAGED_MAX_DEVICES 64

/* Installs no SIGSEGV handler. The CPU may then touch a range only under a host lease. */
#define VRAMP_MANAGED_NO_FAULTS 1U
/* Data goes from one device to another through host memory, even if they have peer access. */
#define VRAMP_MANAGED_NO_PEER 2U

/* Called when a CPU access cannot be served: its wait has run out, or the driver has failed.
 * Nonzero tries again; 0 lets the access fail with SIGSEGV. It runs on the library's own thread,
 * while other accesses wait. It may release leases, but must not touch or free a buffer. */
typedef int (*vramp_stuck_fn)(void *context, vramp_status status, const char *message);

typedef struct vramp_managed_options {
    size_t struct_size;
    uint64_t flags; /* VRAMP_MANAGED_* */
    /* The most that all buffers add up to. Each counts in full from its allocation, so that no
     * access or eviction can run out. 0: nine tenths of the RAM available then, cgroup limits
     * included, less what other buffers have yet to touch. */
    size_t host_limit_bytes;
    /* The most host memory that is pinned; other copies run at the speed of ordinary memory.
     * 0: half the available RAM. */
    size_t pinned_limit_bytes;
    /* Device memory is taken, evicted and handed to another device in chunks of at most this power
     * of two, from 2 to 16 MiB. 0: 16 MiB, or with several devices 2 MiB. */
    size_t largest_chunk_bytes;
    /* The longest wait for a lease to be released. 0: 60. */
    double lease_seconds;
    /* The longest wait for work that is queued on a device. 0: 3,600. */
    double work_seconds;
    /* NULL: the message goes to standard error, and the access fails. */
    vramp_stuck_fn on_stuck;
    void *context;
} vramp_managed_options;

/* Keeps the devices alive, and shares each one's limit with its pools. On failure *out is NULL. */
vramp_status vramp_managed_create(vramp_device *const *devices, size_t device_count,
                                  const vramp_managed_options *options, vramp_managed **out);

/* Waits for the devices, then frees all buffers and leases. It is gone whatever the status, but for
 * VRAMP_ERROR_CAPTURE: a graph capture forbids the wait, and none may begin during the call. NULL
 * is allowed. Exiting without this call is fine. */
vramp_status vramp_managed_destroy(vramp_managed *managed);

/* A buffer of zeros, aligned to 2 MiB, which takes no memory on either side until it is used there.
 * `name` is for messages; it is copied, and may be NULL. A size of 0 gives NULL, as does failure.
 */
vramp_status vramp_managed_alloc(vramp_managed *managed, size_t bytes, const char *name,
                                 void **out);

/* Refused while part of the buffer is acquired. Waits for the kernels that use it; on a GPU,
 * unpinning it waits for all others too. NULL is allowed. */
vramp_status vramp_managed_free(vramp_managed *managed, void *buffer);

/* ---- Leases ---- */

/* READ | WRITE is WRITE, and no other combination is allowed. */
typedef enum vramp_access {
    VRAMP_ACCESS_READ = 1,     /* the data stays valid on the other side too */
    VRAMP_ACCESS_WRITE = 3,    /* reads and writes, of any part */
    VRAMP_ACCESS_OVERWRITE = 4 /* writes all of it: the old contents are not moved, and are lost */
} vramp_access;

/* Bytes of one buffer. An empty range is allowed, whatever its address. */
typedef struct vramp_range {
    size_t struct_size;
    const void *address;
    size_t bytes;
    vramp_access access;
    /* Set by the acquire: what to use. It is `address`, except in a kernel of a `host` device. */
    void *pointer;
} vramp_range;

/* An initializer: vramp_range range = VRAMP_RANGE(data, bytes, VRAMP_ACCESS_READ); */
/* clang-format off */
#define VRAMP_RANGE(address, bytes, access) {sizeof(vramp_range), (address), (bytes), (access), NULL}
/* clang-format on */

/* Never 0, and never reused. */
typedef uint64_t vramp_lease;

/* Makes all the ranges, or on failure none, ready for work queued on `stream` from now on, and
 * orders that work after other streams' released uses of them. It does not wait for its copies.
 *
 * It blocks while another stream or the host has a lease that conflicts: one of the two writes a
 * byte of the other's, or against the host a page; or they share a chunk and are on different
 * devices. It may also block until device memory has been evicted, or until other threads release
 * theirs. The ranges need whole 2 MiB units of the device's limit, and keep whole chunks from
 * eviction. Refused on a stream that is being captured: hold the lease around each launch of the
 * graph. */
vramp_status vramp_managed_acquire(vramp_managed *managed, vramp_range *ranges, size_t count,
                                   vramp_stream *stream, vramp_lease *out);

/* The same for the CPU: when it returns, the data is there, and no access that the ranges allow
 * will fault until the release. Host leases never conflict with each other. */
vramp_status vramp_managed_acquire_host(vramp_managed *managed, vramp_range *ranges, size_t count,
                                        vramp_lease *out);

/* Ends a lease once the work queued so far on its stream is done; call it right after the launch.
 * Does not wait, unless the stream was closed first: then it waits for the whole device. A bare
 * stream must still exist. After a failure the lease is still held. 0 is allowed. */
vramp_status vramp_managed_release(vramp_managed *managed, vramp_lease lease);

/* ---- Hints ---- */

/* Starts moving a range to `device`, or with NULL to the host, as for reading. Never waits for a
 * kernel or a lease: what cannot start at once goes on in the background, unless a conflicting use
 * comes first. Fails if the range cannot fit. */
vramp_status vramp_managed_prefetch(vramp_managed *managed, const void *address, size_t bytes,
                                    vramp_device *device);

/* Turns the whole pages in a range into zeros, which need no copy, and gives back their chunks and
 * their unpinned host memory. Waits for the leases and kernels that use them. */
vramp_status vramp_managed_discard(vramp_managed *managed, void *address, size_t bytes);

/* Evicts until at most `keep_bytes` of each device's memory is held, or leases hold the rest. For
 * other users of the card: pools need no such call. Waits for the kernels that use what it evicts.
 */
vramp_status vramp_managed_trim(vramp_managed *managed, size_t keep_bytes);

/* ---- Looking inside ---- */

/* Where the pages that a range touches are. A page may count on both sides. */
typedef struct vramp_location {
    size_t struct_size;
    void *buffer; /* that holds the range */
    size_t buffer_bytes;
    size_t page_bytes;   /* in all those pages */
    size_t blank_bytes;  /* never written, or discarded; counted on neither side */
    size_t host_bytes;   /* current on the host */
    size_t device_bytes; /* current on a device, or on their way there */
    uint64_t devices;    /* bit i: some of those are on devices[i] */
    size_t held_ranges;  /* of leases, on any of those pages */
} vramp_location;

/* Fills `location`, up to its struct_size. Moves nothing, and does not wait. */
vramp_status vramp_managed_locate(vramp_managed *managed, const void *address, size_t bytes,
                                  vramp_location *location);

typedef struct vramp_managed_stats {
    size_t struct_size;
    size_t buffers;
    size_t buffer_bytes;     /* their sizes, in whole pages */
    size_t host_limit_bytes; /* the most that those could add up to now */
    size_t ram_bytes;        /* that they take */
    size_t pinned_bytes;     /* part of ram_bytes */
    size_t device_bytes;     /* in chunks, on all devices */
    size_t leases;           /* that are held, or being acquired */
    uint64_t faults;         /* CPU accesses that had to be served */
    uint64_t bytes_to_device;
    uint64_t bytes_to_host;
    uint64_t bytes_between_devices; /* by peer access; other moves count in the two above */
    uint64_t bytes_unpinned;        /* of those two, at the speed of ordinary memory */
    uint64_t bytes_evicted;         /* in chunks that were given up to make room */
} vramp_managed_stats;

/* Fills `stats`, up to its struct_size. */
vramp_status vramp_managed_query(vramp_managed *managed, vramp_managed_stats *stats);

#ifdef __cplusplus
}
#endif
#endif
