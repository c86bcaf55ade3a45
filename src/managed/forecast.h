/* When a chunk will next be needed, so that the one needed last is evicted. Evicting the one used
 * longest ago would make a cyclic scan miss everywhere. It is pure; time is a count of the units
 * acquired so far. */
#ifndef VR_FORECAST_H
#define VR_FORECAST_H

#include "base/arithmetic.h"

/* Zeroed is never used. */
typedef struct vr_history {
    uint64_t last;     /* use */
    uint64_t interval; /* expected from then to the next */
    bool awaited;      /* prefetched, and not used since */
} vr_history;

/* Uses in quick succession count down a longer interval: they are one visit of a longer cycle. */
static inline void vr_history_use(vr_history *history, uint64_t now, bool prefetch)
{
    uint64_t gap = history->last ? now - history->last : 0;
    *history = (vr_history){now, vr_max(gap, vr_subtract(history->interval, gap)), prefetch};
}

/* How far off its next use is, or how long overdue. A chunk that has missed its own forecast is
 * taken to follow the `usual` interval: that of the last one to come back after an eviction. */
static inline uint64_t vr_history_distance(const vr_history *history, uint64_t now, uint64_t usual)
{
    uint64_t age = now - history->last;
    uint64_t expected = age > 2 * history->interval ? usual : history->interval;
    return history->awaited ? age : vr_max(age, expected) - vr_min(age, expected);
}

#endif
