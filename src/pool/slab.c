#include "pool/state.h"

/* Each slab is a whole number of 16 KiB, with nothing left over. */
#define SLOTS(size) ((size) <= 2048 ? 64 : (size) <= 4096 ? 32 : (size) <= 8192 ? 16 : 8)
#define CLASS(size)                                                                                \
    {                                                                                              \
        (size), UINT32_MAX / (size) + 1, SLOTS(size), (size) <= 8192 ? SLOTS(size) : 16            \
    }
#define DOUBLING(step) CLASS(5 * (step)), CLASS(6 * (step)), CLASS(7 * (step)), CLASS(8 * (step))

const vr_class vr_classes[VR_CLASSES] = {CLASS(256),     CLASS(512),     CLASS(768),
                                         CLASS(1024),    DOUBLING(256),  DOUBLING(512),
                                         DOUBLING(1024), DOUBLING(2048), DOUBLING(4096)};

/* ---- The pairing heap. `back` is the left sibling, or for a first child the parent. ---- */

static vr_slab *meld(vr_slab *a, vr_slab *b)
{
    if (!a || !b)
        return a ? a : b;
    vr_slab *root = a->age < b->age ? a : b, *other = root == a ? b : a;
    other->back = root;
    other->sibling = root->child;
    if (root->child)
        root->child->back = other;
    root->child = other;
    return root;
}

static vr_slab *detach_first(vr_slab **siblings)
{
    vr_slab *first = *siblings;
    if (first) {
        *siblings = first->sibling;
        first->sibling = first->back = NULL;
    }
    return first;
}

static vr_slab *meld_all(vr_slab *siblings)
{
    vr_slab *pairs = NULL, *root = NULL;
    while (siblings) {
        vr_slab *first = detach_first(&siblings);
        vr_slab *pair = meld(first, detach_first(&siblings));
        pair->sibling = pairs;
        pairs = pair;
    }
    while (pairs)
        root = meld(root, detach_first(&pairs));
    return root;
}

static void unlist(vr_arena *arena, vr_slab *slab)
{
    vr_slab **root = &arena->slabs.items[slab->lane].oldest[slab->size_class];
    vr_slab *children = meld_all(slab->child);
    if (slab == *root) {
        *root = children;
        return;
    }
    *(slab->back->child == slab ? &slab->back->child : &slab->back->sibling) = slab->sibling;
    if (slab->sibling)
        slab->sibling->back = slab->back;
    *root = meld(*root, children);
}

static void list(vr_arena *arena, vr_slab *slab)
{
    unsigned lane = vr_heap_lane_of(&arena->heap, slab->fence);
    if (!vr_vector_room(&arena->slabs, vr_subtract(lane + 1, arena->slabs.count)))
        lane = VR_LANE_MIXED;
    while (arena->slabs.count <= lane)
        arena->slabs.items[arena->slabs.count++] = (vr_open_slabs){0};
    vr_slab **root = &arena->slabs.items[lane].oldest[slab->size_class];
    slab->lane = (uint16_t)lane;
    slab->child = slab->sibling = slab->back = NULL;
    *root = meld(*root, slab);
}

/* ---- Slabs ---- */

static vr_arena *arena_of(const vramp_pool *pool, const vr_slab *slab)
{
    return pool->nodes.items[slab->node].owner;
}

static uint64_t all_slots(unsigned size_class)
{
    return UINT64_MAX >> (VR_MOST_SLOTS - vr_classes[size_class].slots);
}

static vr_slab *older(vr_slab *a, vr_slab *b)
{
    return !a || (b && b->age < a->age) ? b : a;
}

vr_slab *vr_slab_find(const vr_arena *arena, unsigned size_class, vr_reach reach)
{
    const vr_open_slabs *lanes = arena->slabs.items;
    vr_slab *slab = lanes[VR_LANE_CLEAN].oldest[size_class];
    if (reach.any)
        for (size_t lane = VR_LANE_MIXED; lane < arena->slabs.count; lane++)
            slab = older(slab, lanes[lane].oldest[size_class]);
    else if (reach.lane < arena->slabs.count)
        slab = older(slab, lanes[reach.lane].oldest[size_class]);
    return slab;
}

vr_slab *vr_slab_create(vramp_pool *pool, vr_arena *arena, unsigned size_class, vr_id from,
                        uintptr_t address)
{
    size_t size = vr_slab_size(size_class);
    vr_fence fence = 0;
    if (!pool->spare_slabs)
        pool->spare_slabs = vr_alloc_lines(sizeof(vr_slab));
    vr_slab *slab = pool->spare_slabs;
    if (!slab || !vr_nodes_room(&pool->nodes, 2) ||
        !vr_index_prepare_slab(&pool->index, address, size) ||
        !vr_heap_gather(&arena->heap, from, address, size, &fence)) {
        vr_fence_clear(&fence);
        return NULL;
    }
    pool->spare_slabs = slab->sibling;
    slab->address = address;
    slab->age = pool->slab_age += VR_MOST_SLOTS;
    slab->free = all_slots(size_class);
    slab->fence = fence;
    slab->node = vr_heap_carve(&arena->heap, from, address, size);
    slab->size_class = (uint8_t)size_class;
    slab->cacheable = !arena->graph && arena != &pool->spill.arena;
    pool->nodes.items[slab->node].kind = VR_SLAB;
    pool->nodes.items[slab->node].owner = arena;
    list(arena, slab);
    vr_index_set_slab(&pool->index, address, size, slab);
    return slab;
}

void vr_slab_take_these(vramp_pool *pool, vr_slab *slab, uint64_t slots)
{
    slab->free &= ~slots;
    if (!slab->free) {
        unlist(arena_of(pool, slab), slab);
        vr_fence_clear(&slab->fence);
    }
}

uint64_t vr_slab_take(vramp_pool *pool, vr_slab *slab, bool all)
{
    uint64_t taken = all ? slab->free : slab->free & -slab->free;
    vr_slab_take_these(pool, slab, taken);
    return taken;
}

bool vr_slab_give(vramp_pool *pool, vr_slab *slab, uint64_t slots, vr_fence fence)
{
    vr_arena *arena = arena_of(pool, slab);
    if (!vr_fence_add(&slab->fence, fence))
        return false;
    bool listed = slab->free != 0;
    slab->free |= slots;
    bool empty = slab->free == all_slots(slab->size_class);
    if (listed && !empty && slab->lane == vr_heap_lane_of(&arena->heap, slab->fence))
        return true;
    if (listed)
        unlist(arena, slab);
    if (!empty) {
        list(arena, slab);
        return true;
    }
    vr_index_set_slab(&pool->index, slab->address, vr_slab_size(slab->size_class), NULL);
    vr_heap_give(&arena->heap, slab->node, slab->fence);
    vr_fence_clear(&slab->fence);
    slab->sibling = pool->spare_slabs;
    pool->spare_slabs = slab;
    return true;
}

/* Takes a pairing heap apart, and lists each slab anew. */
static bool settle_all(vramp_pool *pool, vr_arena *arena, vr_slab *waiting)
{
    bool any = false;
    while (waiting) {
        vr_slab *slab = waiting;
        waiting = slab->sibling;
        for (vr_slab *child; (child = detach_first(&slab->child)) != NULL; waiting = child)
            child->sibling = waiting;
        if (vr_arena_fence_passed(pool, arena, slab->fence)) {
            vr_fence_clear(&slab->fence);
            any = true;
        }
        list(arena, slab);
    }
    return any;
}

bool vr_slabs_settle(vramp_pool *pool, vr_arena *arena)
{
    bool any = false;
    for (size_t lane = VR_LANE_MIXED; lane < arena->slabs.count; lane++)
        for (unsigned size_class = 0; size_class < VR_CLASSES; size_class++) {
            vr_slab *root = arena->slabs.items[lane].oldest[size_class];
            arena->slabs.items[lane].oldest[size_class] = NULL;
            any |= settle_all(pool, arena, root);
        }
    return any;
}

void vr_slabs_destroy(vramp_pool *pool)
{
    for (size_t id = 1; id < pool->nodes.count; id++)
        if (pool->nodes.items[id].kind == VR_SLAB) {
            vr_slab *slab = vr_index_slab(&pool->index, pool->nodes.items[id].address);
            vr_fence_clear(&slab->fence);
            vr_free(slab);
        }
    while (pool->spare_slabs)
        vr_free(detach_first(&pool->spare_slabs));
}
