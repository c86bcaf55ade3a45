/* Placement: which free bytes serve a request. It never touches the driver or the bytes themselves.
 *
 * Free bytes carry a fence. Adjacent free nodes merge at once if their fences are alike; otherwise
 * they stay apart, as the *parts* of a *run*, so that each stream can still have its own at once.
 * A *hole* is a whole stretch of free bytes: a run, or a lone node.
 *
 * Everything is listed by *lane*: clean bytes, one stream's (with any clean ones between), or
 * mixed. A lane depends on who freed, never on how far a stream has got, so equal programs place
 * equally. Runs are kept short, so taking and giving cost constant time.
 */
#ifndef VR_HEAP_H
#define VR_HEAP_H

#include "pool/node.h"

/* Any other lane is a stream's slot. */
#define VR_LANE_CLEAN 0U
#define VR_LANE_MIXED 1U

#define VR_LONGEST_RUN 8

/* A free in a graph capture has no event, so its mark names a lane of the graph's arena alone. */
static inline vr_mark vr_mark_captured(unsigned lane)
{
    return vr_mark_of(VR_SLOTS + lane, 1);
}

static inline bool vr_mark_is_captured(vr_mark mark)
{
    return vr_mark_slot(mark) >= VR_SLOTS;
}

typedef struct vr_lane {
    vr_bins holes, parts;
} vr_lane;

typedef struct vr_heap {
    vr_nodes *nodes;
    VR_VECTOR(vr_lane *) lanes; /* some are NULL */
    vr_id vacancies;
    size_t free_bytes;
    size_t crest;    /* the most that were free since the heap's owner last reset this */
    bool for_graphs; /* its lanes are those of captured marks */
    /* Set for requests that take only what has passed: merging would renew an old ticket for ever.
     */
    bool tickets_apart;
    bool sets_apart; /* the same, but only for bytes that several streams have used */
} vr_heap;

/* Which free bytes a request may have: the clean ones and one lane's, or any. */
typedef struct vr_reach {
    unsigned lane;
    bool any;
} vr_reach;

typedef struct vr_shape {
    size_t size, alignment;
    unsigned look;     /* how many holes of a bin are compared */
    bool in_one_chunk; /* for a slab, so that it pins no chunk that its live slots do not touch */
} vr_shape;

/* Where the shape would start in free bytes that begin at `address`. */
static inline uintptr_t vr_shape_start(const vr_shape *shape, uintptr_t address)
{
    if (shape->alignment == VR_GRAIN)
        return address;
    address = vr_round_up(address, shape->alignment);
    uintptr_t last_unit = vr_round_down(address + shape->size - 1, VR_CHUNK_UNIT);
    return shape->in_one_chunk ? vr_max(address, last_unit) : address;
}

/* The same as high as it goes, in free bytes that have room for it. */
static inline uintptr_t vr_shape_top(const vr_shape *shape, uintptr_t address, uintptr_t end)
{
    uintptr_t top = vr_round_down(end - shape->size, shape->alignment);
    if (vr_shape_start(shape, top) != top)
        top = vr_shape_start(shape, top) - shape->size;
    return vr_max(top, vr_shape_start(shape, address));
}

/* `heap` is zeroed. It can be destroyed even if this fails. */
bool vr_heap_init(vr_heap *heap, vr_nodes *nodes, bool for_graphs);
void vr_heap_destroy(vr_heap *heap);

static inline vr_lane *vr_heap_lane(const vr_heap *heap, unsigned lane)
{
    return lane < heap->lanes.count ? heap->lanes.items[lane] : NULL;
}

static inline unsigned vr_heap_lane_of(const vr_heap *heap, vr_fence fence)
{
    if (fence == 0)
        return VR_LANE_CLEAN;
    if (vr_fence_is_set(fence) || vr_mark_is_captured(fence) != heap->for_graphs)
        return VR_LANE_MIXED;
    return vr_mark_slot(fence) % VR_SLOTS;
}

static inline bool vr_reaches(vr_reach reach, unsigned lane)
{
    return reach.any || lane == reach.lane || lane == VR_LANE_CLEAN;
}

/* A hole or part that fits well, or 0. Whole holes come before parts. */
vr_id vr_heap_find(const vr_heap *heap, const vr_shape *shape, vr_reach reach);

/* In these two, the bytes are free, and `from` is a free node at or below them in the same hole.
 * The first adds their fences to *fence, and fails if the host is out of memory. The second needs
 * room for two nodes, and returns a taken one; free bytes below it keep their node. */
bool vr_heap_gather(const vr_heap *heap, vr_id from, uintptr_t address, size_t size,
                    vr_fence *fence);
vr_id vr_heap_carve(vr_heap *heap, vr_id from, uintptr_t address, size_t size);

/* Frees a node. `fence` stays the caller's. */
void vr_heap_give(vr_heap *heap, vr_id id, vr_fence fence);

/* Gives `mark`, which may be 0, to the free bytes that are not clean and whose fences `replaces`
 * accepts. Says whether there were any. */
typedef bool (*vr_fence_fn)(const void *context, vr_fence fence);
bool vr_heap_refence(vr_heap *heap, vr_fence_fn replaces, const void *context, vr_mark mark);

/* If several streams own free bytes, gives all those one fence, and so one lane: where a request
 * goes then depends on the live blocks alone, and not on who freed what. */
void vr_heap_forget_owners(vr_heap *heap);

/* Visits holes and parts within reach of about `least` bytes and more, each with its lowest node.
 */
typedef void (*vr_hole_fn)(void *context, vr_id from, uintptr_t address, size_t size);
void vr_heap_visit(const vr_heap *heap, size_t least, vr_reach reach, vr_hole_fn visit,
                   void *context);

/* How many free bytes would join fresh ones placed next to the node `id`, and stay within reach. */
size_t vr_heap_free_beside(const vr_heap *heap, vr_id id, vr_reach reach);

/* Makes a taken node vacant, merging it with vacant neighbours; returns the result. */
vr_id vr_heap_vacate(vr_heap *heap, vr_id id);

/* Takes the start of a vacancy, which keeps its node if anything is left. Needs room for one. */
vr_id vr_heap_claim(vr_heap *heap, vr_id vacancy, size_t size);

/* Forgets a vacancy that has no neighbours. */
void vr_heap_forget(vr_heap *heap, vr_id vacancy);

/* What is wrong, or NULL. */
const char *vr_heap_check(const vr_heap *heap);

#endif
