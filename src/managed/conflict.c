/* Who must wait for whom.
 *
 * A lease gets all its ranges at once and holds none while it waits, so two calls cannot deadlock.
 * It lets an older one go first, or a loop of launches could starve the CPU; but not one that waits
 * for a release, since the release might be its own thread's to make.
 */
#include "managed/state.h"

/* The same side: a device orders its own work by bytes, and moves by pages. */
static bool clash_on_device(const vr_use *a, const vr_use *b)
{
    const vr_lease *x = a->lease, *y = b->lease;
    if (x->purpose == VR_FOR_PREFETCH || y->purpose == VR_FOR_PREFETCH)
        return false;
    if (x->purpose == VR_FOR_MOVE || y->purpose == VR_FOR_MOVE) {
        bool fills = !vr_lease_downloads(x) && !vr_lease_downloads(y);
        return vr_extents_meet(a->pages, b->pages) &&
               (fills || vr_use_writes(a) || vr_use_writes(b));
    }
    return x->stream_id != y->stream_id && (vr_use_writes(a) || vr_use_writes(b)) &&
           vr_extents_meet((vr_extent){a->offset, a->offset + a->bytes},
                           (vr_extent){b->offset, b->offset + b->bytes});
}

bool vr_uses_clash(const vr_use *a, const vr_use *b)
{
    const vr_lease *x = a->lease, *y = b->lease;
    if (x == y || x->stage == VR_OVER || y->stage == VR_OVER)
        return false;
    if (x->purpose == VR_FOR_DISCARD || y->purpose == VR_FOR_DISCARD)
        return vr_extents_meet(a->pages, b->pages);
    if (x->side == y->side)
        return x->side && clash_on_device(a, b);
    if (!x->side || !y->side)
        return vr_extents_meet(a->pages, b->pages) && (vr_use_writes(a) || vr_use_writes(b));
    size_t chunk_pages = x->managed->options.largest_chunk_bytes / VR_PAGE;
    return vr_extents_meet(vr_extent_groups(a->pages, chunk_pages),
                           vr_extent_groups(b->pages, chunk_pages));
}

static const vr_use *find_holder(const vr_lease *lease)
{
    const vr_use *other;
    for (size_t i = 0; i < lease->count; i++)
        LIST_FOREACH (other, &lease->uses[i].buffer->uses, link)
            if (other->lease->stage == VR_HELD && vr_uses_clash(&lease->uses[i], other))
                return other;
    return NULL;
}

bool vr_lease_yields(const vr_lease *lease, const vr_lease *other)
{
    if (lease->purpose == VR_FOR_PREFETCH && other->purpose != VR_FOR_PREFETCH)
        return true;
    /* The same thread's is further up its stack, calling a pressure callback. */
    return other->purpose != VR_FOR_PREFETCH && other->serial < lease->serial &&
           !pthread_equal(other->thread, lease->thread) && other->room.starved == VRAMP_OK &&
           !find_holder(other);
}

vramp_status vr_use_admit(const vr_use *use, const vr_use *other)
{
    const vr_lease *lease = use->lease;
    vr_lease *rival = other->lease;
    if (!vr_uses_clash(use, other))
        return VRAMP_OK;
    switch (rival->stage) {
    case VR_WAITING:
        return vr_lease_yields(lease, rival) ? VR_BUSY : VRAMP_OK;
    case VR_HELD:
        return VR_BLOCKED;
    case VR_LINGERING:
        return pthread_equal(rival->thread, lease->thread) ? VRAMP_OK : VR_BUSY;
    default:
        break;
    }
    /* The host waits for downloads stretch by stretch, and a stream for its device's other work. */
    bool later = vr_lease_downloads(rival) ? !lease->side && lease->purpose != VR_FOR_DISCARD
                                           : lease->side == rival->side;
    return later ? VRAMP_OK : vr_lease_poll(rival);
}

vramp_status vr_lease_admit(vr_lease *lease)
{
    lease->progress.blocker = find_holder(lease);
    if (lease->progress.blocker)
        return VR_BLOCKED;
    const vr_use *other;
    for (size_t i = 0; i < lease->count; i++)
        LIST_FOREACH (other, &lease->uses[i].buffer->uses, link) {
            vramp_status status = vr_use_admit(&lease->uses[i], other);
            if (status != VRAMP_OK) {
                lease->progress.blocker = other;
                return status;
            }
        }
    return VRAMP_OK;
}

static bool displaces(const vr_use *use, const vr_use *other)
{
    bool served = other->lease->stage == VR_LINGERING && use->lease->purpose == VR_FOR_DISCARD;
    return (served ||
            (other->lease->purpose == VR_FOR_PREFETCH && other->lease->progress.in_background)) &&
           vr_uses_clash(use, other);
}

void vr_lease_displace(const vr_lease *lease)
{
    for (size_t i = 0; i < lease->count; i++)
        for (vr_use *other = LIST_FIRST(&lease->uses[i].buffer->uses), *next; other; other = next) {
            /* Such leases have one use, so the next is not withdrawn with it. */
            next = LIST_NEXT(other, link);
            if (displaces(&lease->uses[i], other))
                vr_lease_withdraw(other->lease);
        }
}

vramp_status vr_use_blame(vramp_status status, const vr_use *use)
{
    static const char *const accesses[] = {[VRAMP_ACCESS_READ] = "reading",
                                           [VRAMP_ACCESS_WRITE] = "writing",
                                           [VRAMP_ACCESS_OVERWRITE] = "overwriting"};
    const vr_lease *lease = use->lease;
    const char *how = lease->stage == VR_HELD     ? "still acquired"
                      : lease->stage == VR_QUEUED ? "still in use by queued work,"
                                                  : "being acquired";
    return vr_fail(status, "%zu bytes at offset %zu of %s are %s for %s on %s%s", use->bytes,
                   use->offset, vr_buffer_describe(use->buffer).text, how, accesses[use->access],
                   lease->side ? "device " : "the CPU",
                   lease->side ? lease->side->device->driver.info.name : "");
}
