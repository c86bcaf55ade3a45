/* Shared pools: one for each device, for all the libraries in a process, so that what one frees
 * another can use. The Python package puts PyTorch, CuPy and Numba on these.
 *
 * A shared pool is made at its first use and lasts as long as the process: never destroy it. Those
 * of different GPUs are each other's peers where the hardware allows. Each bounds its quarantine,
 * so vramp_pool_free_unordered may wait, as cudaFree does. A forked child starts with none.
 */
#ifndef VRAMP_SHARED_H
#define VRAMP_SHARED_H

#include <vramp/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `device` is a name, as in vramp_device_options. Touches no other device but those that have a
 * shared pool already. On failure *out is NULL. */
vramp_status vramp_shared_pool(const char *device, vramp_pool **out);

/* The shared pools made so far, oldest first; NULL past the last. */
vramp_pool *vramp_shared_pool_at(size_t index);

/* Sizes as for vramp_size_parse, since a percentage is of each device's total. NULL leaves a
 * setting as it is, and "0" is none. They take precedence over VRAMP_LIMIT and VRAMP_SPILL. */
typedef struct vramp_shared_options {
    size_t struct_size;
    const char *limit; /* the device's; a lower one trims the pool */
    const char *spill;
    const char *slack;
    int64_t overlap; /* VRAMP_POOL_OVERLAP, which is on at first. 1: on; -1: off; 0: as it is */
} vramp_shared_options;

/* For every shared pool, now and later. Opens no device. */
vramp_status vramp_shared_configure(const vramp_shared_options *options);

/* vramp_trace_tag for every shared pool, now and later. */
vramp_status vramp_shared_tag(const char *label);

#ifdef __cplusplus
}
#endif
#endif
