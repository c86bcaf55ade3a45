/* Measures the memory that a callback takes. The pool counts its own blocks exactly. What is taken
 * outside it shows only in the device's free bytes, so a thread samples those meanwhile: every
 * 20 microseconds at first, slowing to every millisecond. */
#ifndef VR_WATCH_H
#define VR_WATCH_H

#include "job/crew.h"

#include <vramp/job.h>

typedef struct vr_usage {
    size_t peak, kept; /* in the pool, and by the callback's own count */
    size_t wanted;     /* the peak that a refused request would have made; else 0 */
    /* Held outside it, by anyone. */
    size_t others_before, others_after, others_highest;
} vr_usage;

/* What was taken outside the pool and given back, which other programs will hardly have done. */
size_t vr_usage_passing(const vr_usage *usage);

/* Adds the blocks that the callback has counted itself, and takes its allocator out of the others.
 */
void vr_usage_add_own(vr_usage *usage, const vramp_own_memory *own);

typedef struct vr_watch {
    vramp_pool *pool;
    vramp_peak *peak;
    vr_worker worker;
    uint64_t ticket;
    pthread_mutex_t lock;
    pthread_cond_t ended;
    bool sampling;
    vr_usage usage;
} vr_watch;

void vr_watch_init(vr_watch *watch, vramp_pool *pool);
void vr_watch_destroy(vr_watch *watch);

/* Without `outside`, only the pool is watched. The second follows the first if that succeeds. */
vramp_status vr_watch_begin(vr_watch *watch, bool outside);
vr_usage vr_watch_end(vr_watch *watch);

#endif
