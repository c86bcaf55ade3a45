#include "pool/cache.h"

#include <sched.h>

/* The most that one thread's shelves may hold, in a large pool. */
#define ALLOWANCE (16 * VR_MIB)

/* A thread past its allowance starts afresh after this many calls through the lock, in case what it
 * holds is for streams or sizes that it no longer uses. */
#define MOST_REFUSALS 4096

static unsigned char open_access(const vramp_pool *pool)
{
    return pool->fenced_caches ? VR_CACHE_FENCED : VR_CACHE_OPEN;
}

static bool abandoned(const vr_cache *cache)
{
    return atomic_load_explicit(&cache->thread->gone, memory_order_acquire);
}

/* ---- Giving slots back. If the host is out of memory, they stay where they are. ---- */

static vr_fence fence_of(vramp_pool *pool, const vr_shelf *shelf)
{
    /* A ticket taken now could lie behind a persistent kernel. */
    if (pool->never_wait)
        return shelf->latest;
    return shelf->mark ? vr_mark_extend(pool->timelines, shelf->mark) : 0;
}

static bool give(vramp_pool *pool, vr_cached cached, vr_fence fence)
{
    return vr_slab_give(pool, cached.slab, (uint64_t)1 << cached.age % VR_MOST_SLOTS, fence);
}

VR_OUT_OF_LINE void vr_cache_empty_outbox(vramp_pool *pool, vr_cache *cache)
{
    const vr_shelf *shelf = NULL;
    vr_fence fence = 0;
    for (; cache->outgoing; cache->outgoing--) {
        unsigned last = cache->outgoing - 1U;
        if (cache->outbox[last].shelf != shelf) {
            shelf = cache->outbox[last].shelf;
            fence = fence_of(pool, shelf);
        }
        if (!give(pool, cache->outbox[last].slot, fence))
            return;
    }
}

static size_t bin_bytes(unsigned size_class)
{
    return (size_t)vr_classes[size_class].cached * vr_classes[size_class].size;
}

static void empty_shelf(vramp_pool *pool, vr_cache *cache, vr_shelf *shelf)
{
    for (unsigned size_class = 0; size_class < VR_CLASSES; size_class++) {
        vr_bin *bin = &shelf->bins[size_class];
        vr_fence fence = bin->count ? fence_of(pool, shelf) : 0;
        for (; bin->count; bin->count--, bin->first++)
            if (!give(pool, shelf->rings[size_class][bin->first % VR_MOST_SLOTS], fence))
                return;
        if (bin->capacity)
            cache->charged -= bin_bytes(size_class);
        bin->capacity = 0;
    }
}

static void drain(vramp_pool *pool, vr_cache *cache)
{
    pool->live += atomic_load_explicit(&cache->live, memory_order_relaxed);
    atomic_store_explicit(&cache->live, 0, memory_order_relaxed);
    vr_cache_empty_outbox(pool, cache);
    for (unsigned slot = 0; slot < VR_SHELVES && cache->charged; slot++)
        if (cache->shelves[slot])
            empty_shelf(pool, cache, cache->shelves[slot]);
    cache->refusals = 0;
}

/* ---- The calling thread's cache ---- */

/* Its own from before, else one that an exited thread left, else a new one. */
static vr_cache *find_cache(vramp_pool *pool, vr_thread *thread)
{
    vr_cache *spare = NULL;
    for (vr_cache *cache = pool->caches; cache; cache = cache->next) {
        if (cache->thread == thread)
            return cache;
        if (!spare && abandoned(cache))
            spare = cache;
    }
    if (spare) {
        vr_thread_release(spare->thread);
    } else if ((spare = vr_alloc_lines(sizeof *spare)) != NULL) {
        atomic_init(&spare->access, open_access(pool));
        spare->next = pool->caches;
        pool->caches = spare;
    } else {
        return NULL;
    }
    vr_thread_retain(thread);
    spare->thread = thread;
    return spare;
}

static vr_cache *own_cache(vramp_pool *pool)
{
    vr_cache *cache = vr_cache_at_hand(pool);
    if (cache)
        return cache;
    vr_thread *thread = vr_thread_self();
    cache = thread ? find_cache(pool, thread) : NULL;
    if (cache) {
        vr_local.shortcuts[pool->shortcut] = (vr_shortcut){pool->serial, cache};
        vr_cache_report(pool);
    }
    return cache;
}

static vr_shelf *own_shelf(vr_cache *cache, const vramp_stream *stream)
{
    vr_shelf *shelf = vr_cache_shelf(cache, stream);
    if (shelf)
        return shelf;
    vr_shelf **place = &cache->shelves[stream ? stream->slot : VR_LANE_CLEAN];
    if (!*place)
        *place = vr_alloc_lines(sizeof(vr_shelf));
    /* What an earlier stream left here is idle: its slot was reused only once it had finished. */
    shelf = *place;
    if (shelf && stream) {
        shelf->serial = stream->serial;
        shelf->mark = vr_mark_of(stream->slot, atomic_load(&stream->timeline->born));
    }
    return shelf;
}

vr_shelf *vr_cache_prepare(vramp_pool *pool, const vramp_stream *stream, unsigned size_class)
{
    if (pool->caches_closed || (stream && (!stream->timeline || stream->slot >= VR_SHELVES)))
        return NULL;
    vr_cache *cache = own_cache(pool);
    vr_shelf *shelf = cache ? own_shelf(cache, stream) : NULL;
    if (!shelf || shelf->bins[size_class].capacity)
        return shelf;
    size_t allowance = vr_clamp(pool->limit / 8, VR_MIB, ALLOWANCE);
    if (cache->charged + bin_bytes(size_class) > allowance) {
        if (++cache->refusals == MOST_REFUSALS)
            drain(pool, cache);
        return NULL;
    }
    cache->charged += bin_bytes(size_class);
    shelf->bins[size_class].capacity = vr_classes[size_class].cached;
    return shelf;
}

void vr_cache_refill(vramp_pool *pool, vr_shelf *shelf, vr_arena *arena, unsigned size_class)
{
    const vr_bin *bin = &shelf->bins[size_class];
    vr_reach reach = {shelf->mark ? vr_mark_slot(shelf->mark) : VR_LANE_CLEAN, false};
    /* Whole slabs, since threads that share one also share the lines of its states. */
    for (vr_slab *slab; (slab = vr_slab_find(arena, size_class, reach)) != NULL;) {
        if ((unsigned)__builtin_popcountll(slab->free) > bin->capacity - bin->count)
            return;
        shelf->latest = vr_max(shelf->latest, slab->fence);
        uint64_t slots = vr_slab_take(pool, slab, true);
        for (; slots; slots &= slots - 1) {
            unsigned slot = (unsigned)__builtin_ctzll(slots);
            vr_shelf_insert(shelf, size_class,
                            (vr_cached){slab->age + slot, slab, vr_slot_address(slab, slot)});
        }
    }
}

/* ---- All caches ---- */

void vr_caches_pause(vramp_pool *pool)
{
    if (pool->caches_closed)
        return;
    bool others = false;
    for (vr_cache *cache = pool->caches; cache; cache = cache->next) {
        atomic_store(&cache->access, VR_CACHE_TAKEN);
        others |= cache->thread != vr_local.thread && !abandoned(cache);
    }
    if (others && !pool->fenced_caches)
        vr_barrier_all_threads();
    for (vr_cache *cache = pool->caches; cache; cache = cache->next)
        while (atomic_load(&cache->busy))
            sched_yield();
}

void vr_caches_resume(vramp_pool *pool)
{
    for (vr_cache *cache = pool->caches; cache && !pool->caches_closed; cache = cache->next)
        atomic_store(&cache->access, open_access(pool));
}

void vr_caches_close(vramp_pool *pool)
{
    vr_caches_pause(pool);
    pool->caches_closed++;
    for (vr_cache *cache = pool->caches; cache; cache = cache->next)
        drain(pool, cache);
}

void vr_caches_open(vramp_pool *pool)
{
    pool->caches_closed--;
    vr_caches_resume(pool);
}

void vr_caches_drain_abandoned(vramp_pool *pool)
{
    for (vr_cache *cache = pool->caches; cache; cache = cache->next)
        if (cache->charged && abandoned(cache))
            drain(pool, cache);
}

void vr_caches_count(const vramp_pool *pool, int64_t *live, uint64_t *allocations, uint64_t *frees)
{
    for (vr_cache *cache = pool->caches; cache; cache = cache->next) {
        *live += atomic_load_explicit(&cache->live, memory_order_relaxed);
        *frees += atomic_load_explicit(&cache->frees, memory_order_relaxed);
        *allocations += atomic_load_explicit(&cache->allocations, memory_order_relaxed);
    }
}

void vr_caches_destroy(vramp_pool *pool)
{
    while (pool->caches) {
        vr_cache *cache = pool->caches;
        pool->caches = cache->next;
        for (unsigned slot = 0; slot < VR_SHELVES; slot++)
            vr_free(cache->shelves[slot]);
        vr_thread_release(cache->thread);
        vr_free(cache);
    }
}
