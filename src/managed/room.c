/* Finding device memory for a lease. In order: what the budget's other members have idle, our own
 * chunks, what the others can free by waiting, their users' pressure callbacks, and other threads'
 * releases. Nothing is evicted for a lease that cannot fit. */
#include "managed/state.h"

/* The rounds of asking others. */
enum {
    FOR_IDLE,
    FOR_BUSY,
    FOR_CALLBACKS,
    FOR_FREED, /* by those callbacks */
    ROUNDS
};

static vramp_status query(vr_side *side, vramp_device_info *info, size_t *room)
{
    info->struct_size = sizeof *info;
    VR_TRY(vramp_device_query(side->device, info));
    *room = vr_subtract(info->limit_bytes, info->held_bytes);
    return VRAMP_OK;
}

vramp_status vr_room_left(vr_side *side, size_t *bytes)
{
    vramp_device_info info;
    return query(side, &info, bytes);
}

/* Ranges may share units, so they are marked to be counted once. */
static void mark_wanted(vr_lease *lease)
{
    if (vr_shared.wanting == lease->serial)
        return;
    vr_shared.wanting = lease->serial;
    vr_shared.wanted = vr_serial();
    lease->room.wanted_bytes = 0;
    for (size_t i = 0; i < lease->count; i++) {
        vr_extent units = vr_use_units(&lease->uses[i]);
        for (size_t unit = units.first; unit < units.end; unit++) {
            uint64_t *wanted = &lease->uses[i].buffer->units[unit].wanted;
            lease->room.wanted_bytes += *wanted == vr_shared.wanted ? 0 : VR_CHUNK_UNIT;
            *wanted = vr_shared.wanted;
        }
    }
}

size_t vr_room_unwanted(vr_lease *lease, const vr_backing *backing)
{
    mark_wanted(lease);
    size_t count = 0;
    for (size_t unit = backing->units.first; unit < backing->units.end; unit++)
        count += backing->buffer->units[unit].wanted != vr_shared.wanted;
    return count * VR_CHUNK_UNIT;
}

/* The bytes that `lease` does not want, in chunks that leases hold: all, or its own thread's. */
static size_t held_bytes(vr_lease *lease, bool own_thread)
{
    uint64_t serial = vr_serial();
    size_t bytes = 0;
    const vr_lease *holder;
    TAILQ_FOREACH (holder, &lease->side->held, link) {
        if (own_thread && !pthread_equal(holder->thread, lease->thread))
            continue;
        for (const vr_use *use = holder->uses; use < holder->uses + holder->count; use++)
            for (vr_extent units = vr_use_units(use); units.first < units.end;) {
                vr_backing *backing = use->buffer->units[units.first].backing;
                bytes += backing->counted == serial ? 0 : vr_room_unwanted(lease, backing);
                backing->counted = serial;
                units.first = backing->units.end;
            }
    }
    return bytes;
}

/* Drops the lock. The service's thread must not, and a hint is not worth a wait or a callback. */
static bool ask_others(vr_lease *lease, size_t bytes)
{
    unsigned round = lease->room.rounds;
    if (round == ROUNDS || lease->progress.in_background ||
        (lease->purpose == VR_FOR_PREFETCH && round > FOR_IDLE))
        return false;
    lease->room.rounds++;
    vr_pressure pressure = {.member = lease->side,
                            .bytes = bytes,
                            .of_users = round == FOR_CALLBACKS,
                            .may_wait = round != FOR_IDLE};
    /* Others' waits may last, and nobody should queue behind us meanwhile. */
    lease->room.starved = round == FOR_IDLE ? VRAMP_OK : VRAMP_ERROR_DEVICE_MEMORY;
    vr_managed_unlock();
    while (vr_budget_press_next(&lease->side->device->memory, &pressure)) {
    }
    vr_managed_lock();
    lease->room.starved = VRAMP_OK;
    return true;
}

static vramp_status explain(vr_lease *lease, const vramp_device_info *info)
{
    size_t limit = atomic_load(&lease->side->device->memory.limit);
    bool by_limit = !lease->room.refused && limit && limit < info->limit_bytes + VR_CHUNK_UNIT;
    return vr_fail(by_limit ? VRAMP_ERROR_OVER_LIMIT : VRAMP_ERROR_DEVICE_MEMORY,
                   "%s%s cannot fit on %s: needs %s, held by other leases %s, by pools and the "
                   "like %s, limit %s, device free %s",
                   vr_buffer_describe(lease->uses[0].buffer).text,
                   lease->count > 1 ? " and the other ranges" : "", info->name,
                   VR_SIZE(lease->room.wanted_bytes), VR_SIZE(held_bytes(lease, false)),
                   VR_SIZE(vr_subtract(info->held_bytes, lease->side->backed_bytes)),
                   VR_SIZE(info->limit_bytes), VR_SIZE(info->free_bytes));
}

/* Whether a lease that goes first may have chunks, which will be held or idle once it is done. */
static bool others_go_first(const vr_lease *lease)
{
    const vr_backing *backing;
    const vr_use *use;
    TAILQ_FOREACH (backing, &lease->side->backings, link)
        LIST_FOREACH (use, &backing->buffer->uses, link)
            if (use->lease->stage == VR_WAITING && use->lease != lease &&
                use->lease->side == lease->side && vr_lease_yields(lease, use->lease))
                return true;
    return false;
}

vramp_status vr_room_make(vr_lease *lease, size_t bytes)
{
    vr_side *side = lease->side;
    vramp_device_info info;
    size_t room;
    VR_TRY(vr_husks_clear(side->managed));
    VR_TRY(query(side, &info, &room));
    mark_wanted(lease);
    size_t wanted = lease->room.wanted_bytes;
    if (wanted <= room && !lease->room.refused)
        return VRAMP_OK;
    if (wanted > vr_side_capacity(side))
        return explain(lease, &info);

    /* What we would have with all our idle chunks evicted. */
    size_t ours = vr_subtract(info.limit_bytes, vr_subtract(info.held_bytes, side->backed_bytes));
    bool fits = wanted + held_bytes(lease, false) <= ours;
    if (fits && bytes <= room && !lease->room.refused)
        return VRAMP_OK;
    bool shared = info.held_bytes > side->backed_bytes;
    if ((!fits || (shared && lease->room.rounds == FOR_IDLE)) && ask_others(lease, wanted))
        return VR_WORKED;
    if (fits) {
        size_t before = side->backed_bytes;
        vramp_status status = vr_evict_for(lease, true);
        lease->room.refused &= side->backed_bytes == before;
        VR_TRY(status);
        if (others_go_first(lease))
            return VR_BUSY;
        if (!ask_others(lease, bytes))
            return explain(lease, &info);
        lease->room.refused = false;
        return VR_WORKED;
    }
    vramp_status cause = explain(lease, &info);
    if (wanted + held_bytes(lease, true) > ours)
        return cause;
    lease->room.starved = cause;
    return VR_BLOCKED;
}
