#include "pool/spill.h"

#include "base/ram.h"
#include "base/setting.h"

#include <time.h>

/* Spilled chunks cannot be swapped out, and a cgroup kills rather than refuses. */
#define RAM_HEADROOM (256 * VR_MIB)

/* Creating a GiB takes up to 0.4 s. So however long a program's steps are, releasing chunks that
 * the next one needs again costs it at most 4% of its time. */
#define REVIEW_SECONDS 10
#define REVIEW_SECONDS_PER_GIB 10

/* ---- The bound ---- */

vramp_status vr_spill_check_bound(size_t bytes)
{
    if (bytes && bytes < VR_CHUNK_UNIT)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "a spill of %s is less than one chunk, 2 MiB",
                       VR_SIZE(bytes));
    return VRAMP_OK;
}

static vramp_status bound_from_environment(const vramp_pool *pool, size_t *bytes)
{
    const char *text = vr_setting("VRAMP_SPILL");
    if (!text)
        return VRAMP_OK;
    vramp_status status = vramp_size_parse(text, pool->device->driver.info.total_bytes, bytes);
    if (status == VRAMP_OK)
        status = vr_spill_check_bound(*bytes);
    if (status != VRAMP_OK)
        vr_error_prefix("VRAMP_SPILL");
    return status;
}

/* With both locks, or before the pool is shared. Once in the list, the arena stays. */
static vramp_status set_bound(vramp_pool *pool, size_t bytes)
{
    if (bytes && pool->spill.forbidden)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "spill_bytes contradicts VRAMP_POOL_NO_SPILL");
    if (bytes && !pool->mapped)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "%s",
                       pool->pinned ? "a pinned pool cannot spill: it is in host memory already"
                       : pool->device->driver.info.maps_chunks
                           ? "a plain pool cannot spill: that takes mapped chunks"
                           : "this device cannot spill: it does not map chunks");
    VR_TRY(vr_spill_check_bound(bytes));
    if (bytes < pool->spilled)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "%s are spilled already: free them and trim first",
                       VR_SIZE(pool->spilled));
    vr_arena *arena = &pool->spill.arena;
    if (bytes && !arena->next) {
        if (!vr_arena_init(pool, arena, NULL)) {
            vr_arena_destroy(arena);
            *arena = (vr_arena){0};
            return vr_fail_memory();
        }
        pool->large.next = arena;
        arena->next = &pool->small;
        /* On `host` a chunk costs no RAM until it is touched, so large traces replay anywhere. */
        pool->spill.ram_root = pool->device->driver.info.backend == VRAMP_BACKEND_HOST ? NULL : "";
    }
    pool->spill.limit = vr_round_down(vr_min(bytes, VR_LARGEST_REQUEST), VR_CHUNK_UNIT);
    return VRAMP_OK;
}

vramp_status vr_spill_configure(vramp_pool *pool, const vramp_pool_options *options)
{
    size_t bytes = options->spill_bytes;
    pool->spill.forbidden = options->flags & VRAMP_POOL_NO_SPILL;
    if (!bytes && !pool->spill.forbidden && pool->mapped)
        VR_TRY(bound_from_environment(pool, &bytes));
    return set_bound(pool, bytes);
}

vramp_status vramp_pool_set_spill(vramp_pool *pool, size_t spill_bytes)
{
    VR_CHECK_HANDLE(pool, pool->device);
    vr_lock(pool);
    vr_lock_supply(pool);
    vramp_status status = set_bound(pool, spill_bytes);
    vr_unlock_supply(pool);
    vr_unlock(pool);
    return status;
}

/* ---- Giving idle chunks back ---- */

VR_OUT_OF_LINE int64_t vr_spill_clock(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec;
}

static void schedule_review(vramp_pool *pool)
{
    pool->spill.review_at = vr_spill_clock() + REVIEW_SECONDS +
                            (int64_t)(pool->spill.arena.held * REVIEW_SECONDS_PER_GIB / VR_GIB);
}

VR_OUT_OF_LINE void vr_spill_review(vramp_pool *pool)
{
    vr_arena *arena = &pool->spill.arena;
    /* First, so that other threads do not queue up for the same review. */
    schedule_review(pool);
    vr_lock_supply(pool);
    /* What the driver refuses stays retired, for the next sweep. */
    vr_release_spilled(pool, false);
    vr_arena_survey(pool, arena, (vr_reach){.any = true});
    for (size_t i = 0; i < arena->chunks.count; i++)
        arena->chunks.items[i]->wanted = !vr_chunk_idle(pool, arena->chunks.items[i]);
    vr_unlock_supply(pool);
}

static void want(const vr_arena *arena, const vr_node *node)
{
    for (size_t i = vr_arena_chunk_at(arena, node->address);
         i < arena->chunks.count && arena->chunks.items[i]->address < vr_node_end(node); i++)
        arena->chunks.items[i]->wanted = true;
}

static void want_chunks_of(vramp_pool *pool, const vr_block *block)
{
    const vr_node *items = pool->nodes.items;
    vr_id id = block->slab ? block->slab->node : block->node;
    if (!items[id].in_view)
        want(&pool->spill.arena, &items[id]);
    else
        while ((id = items[id].piece) != 0)
            want(&pool->spill.arena, &items[id]);
}

size_t vr_spill_bytes_of(vramp_pool *pool, const vr_block *block)
{
    if (!pool->spilled)
        return 0;
    if (!block->slab && pool->nodes.items[block->node].in_view)
        return vr_view_spilled(pool, block);
    const vr_arena *arena = vr_block_arena(pool, block);
    uintptr_t end = block->address + block->bytes;
    size_t bytes = 0;
    for (size_t i = vr_arena_chunk_at(arena, block->address);
         i < arena->chunks.count && arena->chunks.items[i]->address < end; i++) {
        const vr_chunk *chunk = arena->chunks.items[i];
        if (chunk->spilled)
            bytes +=
                vr_min(end, chunk->address + chunk->size) - vr_max(block->address, chunk->address);
    }
    return bytes;
}

/* ---- Placing. Each way gives VR_MISS, and says whether to go round again. ---- */

/* What one request may still take. */
typedef struct supply {
    size_t device;     /* as of this round */
    size_t device_cap; /* lowered when the driver has less than it reports */
    size_t bound, ram;
    bool again;
} supply;

static size_t host_room(const supply *s)
{
    return vr_min(s->bound, s->ram);
}

static vramp_status refuse(const supply *s, size_t bytes)
{
    if (bytes > s->bound)
        return VR_MISS;
    return vr_fail(VRAMP_ERROR_HOST_MEMORY,
                   "spilling takes %s more of host memory, which has only %s to spare",
                   VR_SIZE(bytes), VR_SIZE(s->ram));
}

static vramp_status grow_on_device(vramp_pool *pool, vr_arena *arena, vr_site site, supply *s)
{
    vramp_status status = vr_grow(pool, arena, site, s->device);
    if (vramp_status_is_out_of_memory(status))
        s->device_cap = vr_round_down(site.bytes / 2, VR_CHUNK_UNIT);
    else if (status != VRAMP_OK)
        return status;
    s->again = true;
    return VR_MISS;
}

static vramp_status grow_on_host(vramp_pool *pool, vr_arena *arena, vr_site site, supply *s)
{
    size_t before = pool->spilled;
    site.spilled = true;
    vramp_status status = vr_grow(pool, arena, site, host_room(s));
    if (status != VRAMP_OK) {
        vr_error_prefix("spilling %s to host memory", VR_SIZE(site.bytes));
        return status;
    }
    s->bound -= pool->spilled - before;
    s->ram -= pool->spilled - before;
    s->again = true;
    schedule_review(pool);
    return VR_MISS;
}

/* A small block is a guest here, and so keeps to the far end of its hole. */
static vramp_status take_hole(vramp_pool *pool, vr_request *request)
{
    vr_arena *home = request->arena;
    if (home == &pool->large)
        request->arena = &pool->spill.arena;
    vramp_status status = vr_take(pool, &pool->spill.arena, request, request->reach);
    request->arena = home;
    return status;
}

static vramp_status place_whole(vramp_pool *pool, vr_request *request, supply *s)
{
    vramp_status status = take_hole(pool, request);
    if (status != VR_MISS)
        return status;
    vr_site site = vr_site_for(pool, &pool->spill.arena, &request->shape, request->reach);
    return site.bytes <= host_room(s) ? grow_on_host(pool, &pool->spill.arena, site, s)
                                      : refuse(s, site.bytes);
}

/* The device's last chunks and then the host's, side by side at their homes. */
static vramp_status place_in_graph(vramp_pool *pool, vr_request *request, supply *s)
{
    vr_arena *arena = request->arena;
    vramp_status status = vr_take(pool, arena, request, request->reach);
    if (status != VR_MISS)
        return status;
    vr_site site = vr_site_for(pool, arena, &request->shape, request->reach);
    if (site.bytes > s->device + host_room(s))
        return refuse(s, site.bytes - s->device);
    VR_TRY(vr_site_reserve(pool, arena, &site, s->device + host_room(s)));
    if (!s->device)
        return grow_on_host(pool, arena, site, s);
    site.bytes = vr_min(site.bytes, s->device);
    return grow_on_device(pool, arena, site, s);
}

/* With no addresses for a view, the next round does without. */
static vramp_status create_view(vramp_pool *pool, vr_request *request, supply *s, size_t *missing)
{
    vramp_status status = vr_view_create(pool, request, missing);
    if (!vramp_status_is_out_of_memory(status))
        return status;
    s->again = request->view_refused = true;
    return VR_MISS;
}

/* A new view, of all the device's free chunks and enough of the host's; or growth towards one. */
static vramp_status join_both(vramp_pool *pool, vr_request *request, supply *s, bool hole_will_do)
{
    vr_arena *arena = &pool->spill.arena;
    size_t missing = 0;
    vramp_status status = create_view(pool, request, s, &missing);
    if (status != VR_MISS || s->again || (status = take_hole(pool, request)) != VR_MISS)
        return status;
    missing = vr_round_up(missing, VR_CHUNK_UNIT);
    if (missing > host_room(s))
        return refuse(s, missing);
    vr_site site = vr_site_for(pool, arena, &request->shape, request->reach);
    size_t unit = vr_chunk_size(pool, arena, missing);
    if (!hole_will_do || site.bytes > vr_min(vr_round_up(missing, unit), host_room(s)))
        site = vr_site_anywhere(arena, missing);
    return grow_on_host(pool, arena, site, s);
}

static vramp_status place_on_both(vramp_pool *pool, vr_request *request, supply *s)
{
    size_t size = request->shape.size, missing = 0;
    /* The device may have enough by now. If not, this finds out how much it lacks. */
    vramp_status status = vr_take(pool, &pool->large, request, request->reach);
    if (status == VR_MISS)
        status = vr_view_take(pool, request, 0);
    if (status == VR_MISS)
        status = create_view(pool, request, s, &missing);
    if (status != VR_MISS || s->again)
        return status;

    /* A hole or an old view may spill a little more than is needed, since it costs no driver call.
     * The next request gets the device memory that this leaves. Two chunks is the least, as a new
     * view's ends may spill that much too, and it would never be used again. */
    size_t ends = 2 * vr_chunk_size(pool, &pool->spill.arena, pool->spilled);
    size_t needed = vr_subtract(missing, s->device);
    size_t tolerated = needed + vr_max(size / 8, ends);
    if (size <= tolerated)
        status = take_hole(pool, request);
    if (status == VR_MISS)
        status = vr_view_take(pool, request, tolerated);
    if (status != VR_MISS)
        return status;
    if (!s->device)
        return join_both(pool, request, s, size <= tolerated);

    /* A request that is going to fail must not take the rest of the device first. */
    size_t beyond = vr_subtract(needed, pool->spill.arena.heap.free_bytes);
    if (beyond > host_room(s))
        return refuse(s, vr_round_up(beyond, VR_CHUNK_UNIT));
    size_t growth = vr_min(vr_round_up(missing, VR_CHUNK_UNIT), s->device);
    return grow_on_device(pool, &pool->large, vr_site_anywhere(&pool->large, growth), s);
}

/* Drops. */
static size_t spare_ram(vramp_pool *pool)
{
    if (!pool->spill.ram_root)
        return VR_LARGEST_REQUEST;
    vr_unlock(pool);
    size_t bytes = vr_subtract(vr_ram_available(pool->spill.ram_root), RAM_HEADROOM);
    vr_lock(pool);
    return vr_round_down(bytes, VR_CHUNK_UNIT);
}

/* With supply_lock. */
static vramp_status place(vramp_pool *pool, vr_request *request, bool may_grow)
{
    supply s = {.device_cap = SIZE_MAX};
    if (may_grow && pool->spilled < pool->spill.limit) {
        s.bound = pool->spill.limit - pool->spilled;
        s.ram = spare_ram(pool);
    }
    if (!request->reach.any)
        vr_settle_finished(pool, &pool->spill.arena);
    vramp_status status;
    do {
        bool in_graph = request->arena->graph, joins = vr_has_views(pool, request);
        vr_room room = {0};
        if (in_graph || joins)
            VR_TRY(vr_room_query(pool, &room));
        s.device = vr_min(room.bytes, s.device_cap);
        s.again = false;
        status = in_graph ? place_in_graph(pool, request, &s)
                 : joins  ? place_on_both(pool, request, &s)
                          : place_whole(pool, request, &s);
    } while (s.again);
    if (status == VRAMP_OK)
        want_chunks_of(pool, &request->block);
    return status;
}

vramp_status vr_spill_place(vramp_pool *pool, vr_request *request, bool may_grow)
{
    vr_lock_supply(pool);
    vramp_status status = place(pool, request, may_grow);
    vr_unlock_supply(pool);
    return status;
}
