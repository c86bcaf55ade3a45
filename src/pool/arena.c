/* An arena is a heap with the chunks behind it. This file answers questions about both. */
#include "pool/state.h"

bool vr_arena_init(vramp_pool *pool, vr_arena *arena, vramp_graph_arena *graph)
{
    arena->graph = graph;
    arena->heap.tickets_apart = pool->pinned || pool->never_wait;
    if (!vr_heap_init(&arena->heap, &pool->nodes, graph != NULL) ||
        !vr_vector_room(&arena->slabs, VR_LANE_MIXED + 1))
        return false;
    while (arena->slabs.count <= VR_LANE_MIXED)
        arena->slabs.items[arena->slabs.count++] = (vr_open_slabs){0};
    return true;
}

void vr_arena_destroy(vr_arena *arena)
{
    vr_heap_destroy(&arena->heap);
    vr_free(arena->slabs.items);
    vr_free(arena->chunks.items);
    vr_free(arena->ranges.items);
}

size_t vr_arena_chunk_at(const vr_arena *arena, uintptr_t address)
{
    size_t low = 0, high = arena->chunks.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const vr_chunk *chunk = arena->chunks.items[middle];
        if (chunk->address + chunk->size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

typedef struct survey {
    const vr_arena *arena;
    uint64_t number;
} survey;

static void note_hole(void *context, vr_id from, uintptr_t start, size_t size)
{
    const survey *s = context;
    uintptr_t end = start + size;
    for (size_t i = vr_arena_chunk_at(s->arena, start); i < s->arena->chunks.count; i++) {
        vr_chunk *chunk = s->arena->chunks.items[i];
        uintptr_t low = chunk->address, high = low + chunk->size;
        if (low >= end)
            break;
        if (chunk->surveyed != s->number) {
            chunk->surveyed = s->number;
            chunk->front = chunk->back = 0;
        }
        size_t shared = vr_min(end, high) - vr_max(start, low);
        if (start <= low && shared > chunk->front) {
            chunk->front = shared;
            chunk->front_from = from;
        }
        if (end >= high && shared > chunk->back) {
            chunk->back = shared;
            chunk->back_from = from;
        }
    }
}

void vr_arena_survey(vramp_pool *pool, vr_arena *arena, vr_reach reach)
{
    pool->surveys++;
    vr_arena_survey_too(pool, arena, reach);
}

void vr_arena_survey_too(const vramp_pool *pool, vr_arena *arena, vr_reach reach)
{
    survey s = {arena, pool->surveys};
    vr_heap_visit(&arena->heap, VR_LEAST_LARGE, reach, note_hole, &s);
}

vr_idle vr_idle_bytes(vramp_pool *pool, const vr_arena *except)
{
    vr_idle idle = {0};
    for (vr_arena *arena = &pool->large; arena; arena = arena->next) {
        if (arena == except || !vr_arena_releasable(arena))
            continue;
        vr_arena_survey(pool, arena, (vr_reach){.any = true});
        for (size_t i = 0; i < arena->chunks.count; i++) {
            const vr_chunk *chunk = arena->chunks.items[i];
            if (vr_chunk_idle(pool, chunk))
                *(chunk->spilled ? &idle.spilled : &idle.held) += chunk->size;
        }
    }
    return idle;
}

bool vr_arena_fence_passed(const vramp_pool *pool, const vr_arena *arena, vr_fence fence)
{
    const vr_mark *marks;
    for (unsigned i = vr_fence_marks(&fence, &marks); i--;)
        if (vr_mark_is_captured(marks[i]) ? arena->graph->origin != NULL
                                          : !vr_mark_passed(pool->timelines, marks[i]))
            return false;
    return true;
}

typedef struct settling {
    const vramp_pool *pool;
    const vr_arena *arena;
} settling;

static bool passed(const void *context, vr_fence fence)
{
    const settling *s = context;
    return vr_arena_fence_passed(s->pool, s->arena, fence);
}

bool vr_arena_settle(vramp_pool *pool, vr_arena *arena)
{
    bool slabs = vr_slabs_settle(pool, arena);
    return vr_heap_refence(&arena->heap, passed, &(settling){pool, arena}, 0) || slabs;
}

void vr_poll(vramp_pool *pool)
{
    vr_unlock(pool);
    vr_timelines_poll(pool->timelines);
    vr_lock(pool);
}

void vr_settle_finished(vramp_pool *pool, vr_arena *arena)
{
    arena->heap.tickets_apart = true;
    vr_poll(pool);
    vr_arena_settle(pool, arena);
}
