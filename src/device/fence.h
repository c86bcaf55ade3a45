/* A fence says what must happen before some bytes are idle: nothing (0), one mark, or a set of
 * marks on different streams. The first two are plain values. A set is counted, without atomics, so
 * all holders of one share a lock. */
#ifndef VR_FENCE_H
#define VR_FENCE_H

#include "device/timeline.h"

typedef uint64_t vr_fence;

typedef struct vr_mark_set {
    unsigned references, count;
    vr_mark marks[]; /* by slot */
} vr_mark_set;

static inline bool vr_fence_is_set(vr_fence fence)
{
    return fence != 0 && (fence & 1) == 0;
}

/* Lists a fence's marks, which last as long as *fence does. */
static inline unsigned vr_fence_marks(const vr_fence *fence, const vr_mark **marks)
{
    const vr_mark_set *set = *fence & 1 ? NULL : (const vr_mark_set *)*fence;
    if (!set) {
        *marks = fence;
        return *fence != 0;
    }
    *marks = set->marks;
    return set->count;
}

static inline vr_fence vr_fence_copy(vr_fence fence)
{
    if (vr_fence_is_set(fence))
        ((vr_mark_set *)fence)->references++;
    return fence;
}

void vr_mark_set_release(vr_mark_set *set);

static inline void vr_fence_clear(vr_fence *fence)
{
    if (vr_fence_is_set(*fence))
        vr_mark_set_release((vr_mark_set *)*fence);
    *fence = 0;
}

/* Whether both are empty, or single marks of one stream. */
static inline bool vr_fence_alike(vr_fence a, vr_fence b)
{
    return !vr_fence_is_set(a) && !vr_fence_is_set(b) && (uint16_t)a == (uint16_t)b;
}

bool vr_fence_add_slow(vr_fence *fence, vr_fence other);

/* Makes *fence cover `other` too, which stays the caller's. False, with *fence unchanged, if the
 * host is out of memory; that cannot happen if either is empty or they are alike. */
static inline bool vr_fence_add(vr_fence *fence, vr_fence other)
{
    if (other == 0)
        return true;
    if (!vr_fence_alike(*fence, other))
        return vr_fence_add_slow(fence, other);
    *fence = vr_max(*fence, other);
    return true;
}

#endif
