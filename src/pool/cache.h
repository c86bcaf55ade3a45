/* Threads' caches of slots: the warm path, with no lock and no atomic read-modify-write.
 *
 * A cache has a *shelf* for each stream, holding slots that are safe on that stream. A shelf keeps
 * the oldest slots that pass through it, in order, so that addresses do not depend on the order of
 * frees. The rest go to the outbox, which is emptied whenever the thread takes the pool's lock.
 *
 * Any holder of the lock can take the caches from their owners. It sets `access`, has the kernel
 * put a barrier on every thread, and waits out `busy`. So an owner needs no barrier of its own.
 */
#ifndef VR_CACHE_H
#define VR_CACHE_H

#include "pool/state.h"

/* Streams in later slots go through the lock. Plain calls use the clean lane's shelf. */
#define VR_SHELVES 64
#define VR_OUTBOX 64

typedef struct vr_cached {
    uint64_t age; /* the slab's, plus the slot */
    vr_slab *slab;
    uintptr_t address; /* kept, so that the caller need not wait for the slab to be read */
} vr_cached;

/* A ring in ascending age. */
typedef struct vr_bin {
    unsigned first, count;
    unsigned capacity; /* 0 until the thread's allowance has been charged for it */
} vr_bin;

typedef struct vr_shelf {
    uint64_t serial; /* the stream's; 0 for plain calls */
    vr_mark mark;    /* any of that stream's */
    vr_mark latest;  /* covers its slots in a never_wait pool, whose stream frees take the lock */
    vr_bin bins[VR_CLASSES];
    vr_cached rings[VR_CLASSES][VR_MOST_SLOTS];
} vr_shelf;

enum {
    VR_CACHE_OPEN,
    VR_CACHE_FENCED, /* open, but this kernel has no barrier to offer */
    VR_CACHE_TAKEN
};

struct vr_cache {
    atomic_uchar busy, access;
    unsigned outgoing;
    /* Counts that the pool's own lack. Only the owner writes them, unless it is kept out. */
    _Atomic int64_t live;
    _Atomic uint64_t allocations, frees;
    vr_shelf *shelves[VR_SHELVES];
    struct {
        vr_cached slot;
        vr_shelf *shelf;
    } outbox[VR_OUTBOX];

    /* Under the pool's lock. */
    size_t charged;
    unsigned refusals;
    vr_thread *thread;
    vr_cache *next;
};

#define VR_BUMP(counter, by)                                                                       \
    atomic_store_explicit(&(counter),                                                              \
                          atomic_load_explicit(&(counter), memory_order_relaxed) + (by),           \
                          memory_order_relaxed)

/* The calling thread's, if it has used this pool lately. */
static inline vr_cache *vr_cache_at_hand(const vramp_pool *pool)
{
    const vr_shortcut *shortcut = &vr_local.shortcuts[pool->shortcut];
    return shortcut->owner == pool->serial ? shortcut->target : NULL;
}

static inline void vr_cache_leave(vr_cache *cache)
{
    atomic_store_explicit(&cache->busy, 0, memory_order_release);
}

/* Whatever it returns, vr_cache_leave must follow. */
static inline bool vr_cache_enter(vr_cache *cache)
{
    atomic_store_explicit(&cache->busy, 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (VR_LIKELY(atomic_load_explicit(&cache->access, memory_order_acquire) == VR_CACHE_OPEN))
        return true;
    atomic_exchange(&cache->busy, 1);
    return atomic_load(&cache->access) == VR_CACHE_FENCED;
}

static inline vr_shelf *vr_cache_shelf(const vr_cache *cache, const vramp_stream *stream)
{
    if (!stream)
        return cache->shelves[VR_LANE_CLEAN];
    vr_shelf *shelf = cache->shelves[stream->slot % VR_SHELVES];
    return shelf && shelf->serial == stream->serial ? shelf : NULL;
}

/* The address of a slot, now live and counted, or 0. */
static inline uintptr_t vr_cache_pop(vr_cache *cache, vr_shelf *shelf, size_t bytes,
                                     unsigned size_class)
{
    vr_bin *bin = &shelf->bins[size_class];
    if (VR_UNLIKELY(!bin->count))
        return 0;
    vr_cached cached = shelf->rings[size_class][bin->first++ % VR_MOST_SLOTS];
    unsigned slot = cached.age % VR_MOST_SLOTS;
    bin->count--;
    vr_slot_set(cached.slab, slot, bytes);
    VR_BUMP(cache->live, (int64_t)bytes);
    VR_BUMP(cache->allocations, 1);
    return cached.address;
}

/* The bin is not full. */
static inline void vr_shelf_insert(vr_shelf *shelf, unsigned size_class, vr_cached cached)
{
    vr_cached *ring = shelf->rings[size_class];
    vr_bin *bin = &shelf->bins[size_class];
    unsigned count = bin->count++, at = bin->first;
    if (count && cached.age > ring[(at + count - 1) % VR_MOST_SLOTS].age) {
        ring[(at + count) % VR_MOST_SLOTS] = cached;
        return;
    }
    bin->first--;
    for (; count && ring[at % VR_MOST_SLOTS].age < cached.age; at++, count--)
        ring[(at - 1) % VR_MOST_SLOTS] = ring[at % VR_MOST_SLOTS];
    ring[(at - 1) % VR_MOST_SLOTS] = cached;
}

/* Frees and counts a live slot. False, with nothing changed, if there is no room. */
static inline bool vr_cache_push(vr_cache *cache, vr_shelf *shelf, vr_block block)
{
    vr_slab *slab = block.slab;
    unsigned size_class = slab->size_class;
    vr_bin *bin = &shelf->bins[size_class];
    vr_cached cached = {slab->age + block.slot, slab, block.address};
    bool keep = true;
    if (VR_UNLIKELY(bin->count == bin->capacity)) {
        if (!bin->capacity || cache->outgoing == VR_OUTBOX)
            return false;
        vr_cached youngest =
            shelf->rings[size_class][(bin->first + bin->count - 1U) % VR_MOST_SLOTS];
        keep = cached.age < youngest.age;
        bin->count -= keep;
        cache->outbox[cache->outgoing].slot = keep ? youngest : cached;
        cache->outbox[cache->outgoing++].shelf = shelf;
    }
    if (keep)
        vr_shelf_insert(shelf, size_class, cached);
    vr_slot_set(slab, block.slot, VR_SLOT_NOT_LIVE);
    VR_BUMP(cache->live, -(int64_t)block.bytes);
    VR_BUMP(cache->frees, 1);
    return true;
}

/* ---- The rest needs the pool's lock. ---- */

void vr_cache_empty_outbox(vramp_pool *pool, vr_cache *cache);

/* Brings the pool up to date with the calling thread's cache, before it places anything. */
static inline void vr_cache_report(vramp_pool *pool)
{
    vr_cache *cache = vr_cache_at_hand(pool);
    if (!cache)
        return;
    pool->live += atomic_load_explicit(&cache->live, memory_order_relaxed);
    atomic_store_explicit(&cache->live, 0, memory_order_relaxed);
    if (cache->outgoing)
        vr_cache_empty_outbox(pool, cache);
}

/* The calling thread's shelf for a stream (NULL: plain), with its bin for this class in use; then
 * vr_cache_at_hand has its cache. NULL if the call must go past the cache. */
vr_shelf *vr_cache_prepare(vramp_pool *pool, const vramp_stream *stream, unsigned size_class);

/* Fills the bin from slabs that are safe on the shelf's stream, while whole ones fit. */
void vr_cache_refill(vramp_pool *pool, vr_shelf *shelf, vr_arena *arena, unsigned size_class);

/* Keeps the owners out while the lock is held, so that the caches can be read. */
void vr_caches_pause(vramp_pool *pool);
void vr_caches_resume(vramp_pool *pool);

/* Empties all caches and keeps them out of use until the matching call. These nest. */
void vr_caches_close(vramp_pool *pool);
void vr_caches_open(vramp_pool *pool);

/* Empties the caches of threads that have exited. */
void vr_caches_drain_abandoned(vramp_pool *pool);

/* Adds what the caches have counted. */
void vr_caches_count(const vramp_pool *pool, int64_t *live, uint64_t *allocations, uint64_t *frees);

void vr_caches_destroy(vramp_pool *pool);

#endif
