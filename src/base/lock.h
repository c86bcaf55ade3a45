/* A lock for sections of tens of nanoseconds: it spins briefly, then sleeps. Zeroed is unlocked.
 * pthread's mutex does the same, but its bookkeeping was a tenth of a locked allocation. */
#ifndef VR_LOCK_H
#define VR_LOCK_H

#include "base/arithmetic.h"

#include <stdatomic.h>

enum {
    VR_UNLOCKED,
    VR_LOCKED,
    VR_LOCKED_WITH_SLEEPERS
};

typedef struct vr_mutex {
    atomic_uint state;
} vr_mutex;

void vr_mutex_wait(vr_mutex *mutex);
void vr_mutex_wake(vr_mutex *mutex);

static inline bool vr_mutex_try(vr_mutex *mutex)
{
    unsigned expected = VR_UNLOCKED;
    return atomic_compare_exchange_strong_explicit(&mutex->state, &expected, VR_LOCKED,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void vr_mutex_lock(vr_mutex *mutex)
{
    if (VR_UNLIKELY(!vr_mutex_try(mutex)))
        vr_mutex_wait(mutex);
}

static inline void vr_mutex_unlock(vr_mutex *mutex)
{
    if (VR_UNLIKELY(atomic_exchange_explicit(&mutex->state, VR_UNLOCKED, memory_order_release) ==
                    VR_LOCKED_WITH_SLEEPERS))
        vr_mutex_wake(mutex);
}

#endif
