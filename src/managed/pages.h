/* A set of a buffer's pages: a bit for each, and for each unit of 2 MiB whether any or all of its
 * bits are set. Searches and changes skip uniform units 64 at a time. */
#ifndef VR_PAGES_H
#define VR_PAGES_H

#include "base/arithmetic.h"

#define VR_PAGE (4 * VR_KIB)
#define VR_UNIT_PAGES ((size_t)512)

/* Pages, or units, from `first` up to but not including `end`. */
typedef struct vr_extent {
    size_t first, end;
} vr_extent;

static inline vr_extent vr_extent_common(vr_extent a, vr_extent b)
{
    size_t first = vr_max(a.first, b.first);
    return (vr_extent){first, vr_max(first, vr_min(a.end, b.end))};
}

static inline bool vr_extents_meet(vr_extent a, vr_extent b)
{
    return vr_max(a.first, b.first) < vr_min(a.end, b.end);
}

/* The groups of `size` that a span touches. */
static inline vr_extent vr_extent_groups(vr_extent span, size_t size)
{
    return (vr_extent){span.first / size, vr_divide_up(span.end, size)};
}

static inline size_t vr_extent_bytes(vr_extent pages)
{
    return (pages.end - pages.first) * VR_PAGE;
}

typedef struct vr_pages {
    uint64_t *words, *any, *all;
} vr_pages;

/* An empty set. False if the host is out of memory; it can be destroyed even then. */
bool vr_pages_init(vr_pages *set, size_t pages);
void vr_pages_destroy(vr_pages *set);

static inline bool vr_pages_has(const vr_pages *set, size_t page)
{
    return set->words[page / 64] >> page % 64 & 1;
}

/* The first page whose bit is `value`, or span.end. */
size_t vr_pages_find(const vr_pages *set, vr_extent span, bool value);

/* One past the last such page, or span.first. It reads every word on the way. */
size_t vr_pages_find_back(const vr_pages *set, vr_extent span, bool value);

static inline bool vr_pages_are(const vr_pages *set, vr_extent span, bool value)
{
    return vr_pages_find(set, span, !value) >= span.end;
}

/* Takes the next run of pages whose bit is `value` off the front of *rest. False if none is left.
 */
bool vr_pages_next(const vr_pages *set, bool value, vr_extent *rest, vr_extent *run);

void vr_pages_assign(vr_pages *set, vr_extent span, bool value);

#endif
