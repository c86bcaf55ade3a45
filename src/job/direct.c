/* Copies straight between a pinned array and the device: each box as a few pitched copies. */
#include "job/transfer.h"

/* A call costs about as much as staging this many bytes. A few calls are never worth avoiding. */
#define BYTES_A_CALL (32 * VR_KIB)
#define FEW_CALLS 16

typedef struct loop {
    size_t count, host_pitch, device_pitch;
} loop;

/* Nested loops round a copy of `width` bytes. The first is the longest, and is left to the driver.
 */
typedef struct pattern {
    char *host, *device;
    size_t width;
    loop loops[VR_AXES + 1];
    size_t depth, calls, bytes;
} pattern;

vramp_status vr_link_copy(const vr_link *link, char *host, size_t host_pitch, char *device,
                          size_t device_pitch, size_t width, size_t rows)
{
    vramp_stream *stream = link->stream;
    if (rows == 1 || (host_pitch == width && device_pitch == width))
        return link->inward ? vramp_stream_copy(stream, device, host, width * rows)
                            : vramp_stream_copy(stream, host, device, width * rows);
    return link->inward
               ? vramp_stream_copy_2d(stream, device, device_pitch, host, host_pitch, width, rows)
               : vramp_stream_copy_2d(stream, host, host_pitch, device, device_pitch, width, rows);
}

/* From the inside out, joining it to the last if they are one longer loop on both sides. */
static void add_loop(pattern *p, loop next)
{
    loop row = {p->width, 1, 1}, *last = p->depth ? &p->loops[p->depth - 1] : &row;
    if (next.host_pitch == last->count * last->host_pitch &&
        next.device_pitch == last->count * last->device_pitch)
        last->count *= next.count;
    else if (next.count != 1)
        p->loops[p->depth++] = next;
    p->width = row.count;
}

static void finish(pattern *p)
{
    size_t copies = 1;
    if (!p->depth)
        p->loops[p->depth++] = (loop){1, 0, 0};
    for (size_t i = 0; i < p->depth; i++) {
        loop each = p->loops[i];
        copies *= each.count;
        if (each.count > p->loops[0].count) {
            p->loops[i] = p->loops[0];
            p->loops[0] = each;
        }
    }
    p->bytes = copies * p->width;
    p->calls = p->bytes ? copies / p->loops[0].count : 0;
}

static pattern pattern_of(const vr_link *link, const vr_route *route, const vr_cargo *cargo,
                          size_t part)
{
    const vr_grid *grid = route->grid;
    const vr_field *field = cargo->field;
    const vr_parts *parts = route->parts;
    const vr_box *frame = route->packed ? &parts->boxes[part] : &parts->box;
    vr_box box = route->packed  ? *frame
                 : link->inward ? route->slab
                                : vr_box_overlap(&route->slab, &route->clip);
    size_t unit = field->unit, index = vr_grid_position(grid, box.low);
    size_t place = route->packed ? parts->starts[part] : 0;
    pattern p = {.width = unit};
    if (route->packed && grid->mask) {
        index = vr_grid_rank(grid, index);
        p.width *= parts->starts[part + 1] - place;
    } else {
        for (unsigned axis = VR_AXES; axis--;) {
            size_t pitch = vr_box_volume_from(frame, axis + 1);
            place += (box.low[axis] - frame->low[axis]) * pitch;
            add_loop(&p, (loop){vr_box_extent(&box, axis), grid->pitch[axis] * unit, pitch * unit});
        }
    }
    add_loop(&p, (loop){field->planes, field->host_items * unit, parts->items * unit});
    p.host = cargo->host + index * unit;
    p.device = cargo->device + place * unit;
    finish(&p);
    return p;
}

/* Whether the mask has no say in which bytes move. */
static bool regular(const vr_link *link, const vr_route *route, const vr_field *field, size_t part)
{
    if (!route->grid->mask)
        return true;
    if (!route->packed)
        return link->inward && !field->packed;
    const vr_box *box = &route->parts->boxes[part];
    return field->packed &&
           vr_box_volume_from(box, vr_grid_row_axis(route->grid, box)) == vr_box_volume(box);
}

static size_t end_of(const vr_route *route)
{
    return route->packed ? route->to : 1;
}

bool vr_direct_suits(const vr_link *link, const vr_route *route, const vr_cargo *cargo)
{
    size_t calls = 0, bytes = 0;
    if (!cargo->pinned)
        return false;
    for (size_t part = route->from; part < end_of(route); part++) {
        if (!regular(link, route, cargo->field, part))
            return false;
        pattern p = pattern_of(link, route, cargo, part);
        calls += p.calls;
        bytes += p.bytes;
    }
    return calls <= FEW_CALLS + bytes / BYTES_A_CALL;
}

vramp_status vr_direct_copy(const vr_link *link, const vr_route *route, const vr_cargo *cargo,
                            size_t *bytes)
{
    for (size_t part = route->from; part < end_of(route); part++) {
        pattern p = pattern_of(link, route, cargo, part);
        for (size_t call = 0; call < p.calls; call++) {
            char *host = p.host, *device = p.device;
            for (size_t i = 1, rest = call; i < p.depth; rest /= p.loops[i++].count) {
                host += rest % p.loops[i].count * p.loops[i].host_pitch;
                device += rest % p.loops[i].count * p.loops[i].device_pitch;
            }
            VR_TRY(vr_link_copy(link, host, p.loops[0].host_pitch, device, p.loops[0].device_pitch,
                                p.width, p.loops[0].count));
        }
        *bytes += p.bytes;
    }
    return VRAMP_OK;
}
