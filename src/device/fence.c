#include "device/fence.h"

#include "base/memory.h"

void vr_mark_set_release(vr_mark_set *set)
{
    if (--set->references == 0)
        vr_free(set);
}

VR_OUT_OF_LINE bool vr_fence_add_slow(vr_fence *fence, vr_fence other)
{
    if (*fence == other)
        return true;
    if (*fence == 0) {
        *fence = vr_fence_copy(other);
        return true;
    }
    const vr_mark *a, *b;
    unsigned a_count = vr_fence_marks(fence, &a), b_count = vr_fence_marks(&other, &b);
    vr_mark_set *set = vr_alloc(sizeof *set + (a_count + b_count) * sizeof(vr_mark));
    if (!set)
        return false;
    set->references = 1;
    for (unsigned i = 0, j = 0; i < a_count || j < b_count;) {
        unsigned a_slot = i < a_count ? vr_mark_slot(a[i]) : UINT16_MAX;
        unsigned b_slot = j < b_count ? vr_mark_slot(b[j]) : UINT16_MAX;
        vr_mark from_a = i < a_count && a_slot <= b_slot ? a[i++] : 0;
        vr_mark from_b = j < b_count && b_slot <= a_slot ? b[j++] : 0;
        set->marks[set->count++] = vr_max(from_a, from_b);
    }
    vr_fence_clear(fence);
    *fence = (uintptr_t)set;
    return true;
}
