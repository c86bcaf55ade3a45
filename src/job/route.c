#include "job/route.h"

static void add_part(vr_parts *parts, const vr_grid *grid, vr_box box)
{
    size_t items = vr_grid_count(grid, &box);
    if (!items)
        return;
    parts->boxes[parts->count] = box;
    parts->starts[parts->count + 1] = parts->starts[parts->count] + items;
    parts->count++;
}

/* What lies in `outer` but not in `inner`. */
static void add_shell(vr_parts *parts, const vr_grid *grid, vr_box outer, const vr_box *inner)
{
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        add_part(parts, grid, vr_box_slab(&outer, axis, outer.low[axis], inner->low[axis]));
        add_part(parts, grid, vr_box_slab(&outer, axis, inner->high[axis], outer.high[axis]));
        outer = vr_box_slab(&outer, axis, inner->low[axis], inner->high[axis]);
    }
}

void vr_parts_init(vr_parts *parts, const vr_domain *domain, const vr_piece *piece, bool bordered)
{
    const vr_grid *grid = &domain->grid;
    vr_box *inner = &parts->interior;
    *inner = parts->core = piece->core;
    parts->box = vr_grid_add_halo(grid, &piece->core);
    parts->items = piece->size;
    for (unsigned axis = 0; bordered && axis < VR_AXES; axis++) {
        if (inner->low[axis])
            inner->low[axis] = vr_min(inner->low[axis] + grid->halo[axis], inner->high[axis]);
        if (inner->high[axis] < grid->shape[axis])
            inner->high[axis] =
                vr_max(vr_subtract(inner->high[axis], grid->halo[axis]), inner->low[axis]);
    }
    if (!domain->packed)
        return;
    parts->count = parts->starts[0] = 0;
    add_part(parts, grid, *inner);
    parts->border = parts->count;
    add_shell(parts, grid, parts->core, inner);
    parts->halo = parts->count;
    add_shell(parts, grid, parts->box, &parts->core);
}

static size_t packed_route(vr_route *route, vr_zone zone)
{
    const vr_parts *parts = route->parts;
    route->from = zone == VR_ZONE_HALO ? parts->halo : zone == VR_ZONE_BORDER ? parts->border : 0;
    route->to = zone == VR_ZONE_INTERIOR                      ? parts->border
                : zone == VR_ZONE_ALL || zone == VR_ZONE_HALO ? parts->count
                                                              : parts->halo;
    route->clip = vr_grid_box(route->grid);
    route->first = parts->starts[route->from];
    route->places = route->width = route->pitch = parts->starts[route->to] - route->first;
    return route->places != 0;
}

static size_t slab_route(vr_route *route, const vr_route *base, unsigned axis, size_t low,
                         size_t high)
{
    const vr_box *box = &base->parts->box;
    size_t inner = vr_box_volume_from(box, axis + 1);
    *route = *base;
    route->slab = vr_box_slab(box, axis, low, high);
    route->places = vr_box_volume(&route->slab);
    route->first = (low - box->low[axis]) * inner;
    route->width = (high - low) * inner;
    route->pitch = vr_box_extent(box, axis) * inner;
    if (route->width == route->pitch)
        route->width = route->pitch = route->places;
    return route->places && vr_box_volume(&route->clip);
}

size_t vr_routes_of(const vr_grid *grid, bool packed, const vr_parts *parts, vr_zone zone,
                    vr_route routes[VR_MOST_FACES])
{
    vr_route base = {.grid = grid, .parts = parts, .packed = packed};
    if (packed) {
        routes[0] = base;
        return packed_route(&routes[0], zone);
    }
    base.clip = zone == VR_ZONE_INTERIOR ? parts->interior : parts->core;
    unsigned axis = 0;
    if (zone != VR_ZONE_BORDER && zone != VR_ZONE_HALO) {
        /* Only along the outermost axis can the halo be left out without a pitch. */
        const vr_box *wanted = zone == VR_ZONE_ALL ? &parts->box : &base.clip;
        while (axis < VR_LAST_AXIS && vr_box_extent(&parts->box, axis) == 1)
            axis++;
        return slab_route(&routes[0], &base, axis, wanted->low[axis], wanted->high[axis]);
    }
    const vr_box *outer = zone == VR_ZONE_HALO ? &parts->box : &parts->core;
    const vr_box *inner = zone == VR_ZONE_HALO ? &parts->core : &parts->interior;
    size_t count = 0;
    for (; axis < VR_AXES; axis++) {
        count += slab_route(&routes[count], &base, axis, outer->low[axis], inner->low[axis]);
        count += slab_route(&routes[count], &base, axis, inner->high[axis], outer->high[axis]);
    }
    return count;
}

static const vr_box *box_of(const vr_walk *walk)
{
    return walk->route->packed ? &walk->route->parts->boxes[walk->part] : &walk->route->slab;
}

/* Rows are kept so short that the clip is one range of each. */
static void begin_box(vr_walk *walk)
{
    const vr_route *route = walk->route;
    size_t axis = vr_max(vr_grid_row_axis(route->grid, box_of(walk)),
                         vr_grid_row_axis(route->grid, &route->clip));
    walk->row = vr_row_first(route->grid, box_of(walk), (unsigned)axis);
}

vr_walk vr_walk_begin(const vr_route *route)
{
    vr_walk walk = {.route = route, .part = route->from, .left = SIZE_MAX};
    begin_box(&walk);
    return walk;
}

size_t vr_route_rows(const vr_route *route)
{
    size_t rows = 0;
    vr_walk walk = {.route = route, .part = route->from};
    do {
        begin_box(&walk);
        rows += vr_box_volume(box_of(&walk)) / walk.row.length;
    } while (++walk.part < route->to);
    return rows;
}

static void clip_span(const vr_route *route, const vr_row *row, vr_span *span)
{
    const vr_box *clip = &route->clip;
    span->clip_first = span->clip_end = span->first;
    for (unsigned axis = 0; axis < row->axis; axis++)
        if (row->at[axis] < clip->low[axis] || row->at[axis] >= clip->high[axis])
            return;
    size_t pitch = route->grid->pitch[row->axis];
    size_t zero = row->position - row->at[row->axis] * pitch;
    span->clip_first = vr_clamp(zero + clip->low[row->axis] * pitch, span->first, span->end);
    span->clip_end = vr_clamp(zero + clip->high[row->axis] * pitch, span->first, span->end);
}

bool vr_walk_next(vr_walk *walk, vr_span *span)
{
    const vr_route *route = walk->route;
    if (!walk->left)
        return false;
    if (walk->walked == walk->row.length) {
        walk->walked = 0;
        if (!vr_row_next(route->grid, box_of(walk), &walk->row)) {
            if (++walk->part >= route->to)
                return false;
            begin_box(walk);
        }
    }
    size_t length = vr_min(walk->row.length - walk->walked, walk->left);
    span->first = walk->row.position + walk->walked;
    span->end = span->first + length;
    clip_span(route, &walk->row, span);
    walk->walked += length;
    walk->left -= length;
    return true;
}

size_t vr_walk_split(vr_walk *walk, size_t most, vr_walk *stretch)
{
    const vr_route *route = walk->route;
    size_t places = 0, reach = SIZE_MAX;
    *stretch = *walk;
    stretch->left = 0;
    /* Filling the last eighth would take many small steps. */
    while (places < most - most / 8) {
        vr_walk ahead = *walk;
        vr_span span;
        ahead.left = route->packed ? reach : most - places;
        if (!vr_walk_next(&ahead, &span))
            break;
        size_t length = span.end - span.first;
        size_t more =
            route->packed ? vr_grid_count_range(route->grid, span.first, span.end) : length;
        if (more > most - places) {
            reach = vr_max(length / 2, most - places);
            continue;
        }
        *walk = ahead;
        stretch->left += length;
        places += more;
        reach = more ? reach : vr_multiply(reach, 2);
    }
    return places;
}
