#include "job/domain.h"

#include "base/error.h"

#define KNOWN_FLAGS                                                                                \
    (VRAMP_JOB_PACKED | VRAMP_JOB_NO_POSITIONS | VRAMP_JOB_UNMANAGED | VRAMP_JOB_KEEP_PARTIAL |    \
     VRAMP_JOB_POISON | VRAMP_JOB_NO_SAMPLING | VRAMP_JOB_FEW_SHAPES)

/* Below this, no sum of two coordinates can wrap. */
#define MOST_POSITIONS ((size_t)1 << 62)

static vramp_status check(const vramp_job_options *o)
{
    if (o->dimensions < 1 || o->dimensions > VR_AXES)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "dimensions is %zu: it must be from 1 to %d",
                       o->dimensions, VR_AXES);
    if (o->flags & ~(uint64_t)KNOWN_FLAGS)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "flags has unknown bits: %#llx",
                       (unsigned long long)o->flags);
    if (o->uncut_axes >> o->dimensions)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "uncut_axes is %#x, but dimensions is %zu",
                       o->uncut_axes, o->dimensions);
    size_t positions = 1;
    for (size_t axis = 0; axis < o->dimensions; axis++) {
        if (!o->shape[axis])
            return vr_fail(VRAMP_ERROR_ARGUMENT, "shape[%zu] is 0", axis);
        positions = vr_multiply(positions, o->shape[axis]);
    }
    if (positions > MOST_POSITIONS)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "shape has more than 2^62 positions");
    for (size_t axis = o->dimensions; axis < VR_AXES; axis++) {
        const char *stray = o->shape[axis] > 1    ? "shape"
                            : o->halo[axis]       ? "halo"
                            : o->max_extent[axis] ? "max_extent"
                            : o->align[axis] > 1  ? "align"
                                                  : NULL;
        if (stray)
            return vr_fail(VRAMP_ERROR_ARGUMENT, "%s[%zu] is set, but dimensions is %zu", stray,
                           axis, o->dimensions);
    }
    return VRAMP_OK;
}

vramp_status vr_domain_init(vr_domain *domain, const vramp_job_options *options)
{
    VR_TRY(check(options));
    vr_grid *shown = &domain->shown;
    domain->first_axis = (unsigned)(VR_AXES - options->dimensions);
    domain->packed = domain->flat = options->flags & VRAMP_JOB_PACKED;
    domain->tiled = options->flags & VRAMP_JOB_FEW_SHAPES && !domain->packed && !options->mask;
    domain->max_items = options->max_items ? options->max_items : SIZE_MAX;
    domain->segments = options->segments;
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        shown->shape[axis] = 1;
        domain->cuttable[axis] = true;
        domain->max_extent[axis] = SIZE_MAX;
        domain->align[axis] = 1;
        if (axis < domain->first_axis)
            continue;
        unsigned theirs = axis - domain->first_axis;
        shown->shape[axis] = options->shape[theirs];
        size_t length = options->shape[theirs], align = vr_clamp(options->align[theirs], 1, length);
        domain->align[axis] = align;
        shown->halo[axis] =
            vr_min(vr_divide_up(vr_min(options->halo[theirs], length), align) * align, length);
        domain->cuttable[axis] = !(options->uncut_axes >> theirs & 1);
        if (options->max_extent[theirs])
            domain->max_extent[axis] = options->max_extent[theirs];
        domain->tiled &= !options->max_extent[theirs];
        domain->has_halo |= shown->halo[axis] != 0;
        domain->flat &= !shown->halo[axis] && domain->cuttable[axis] && align == 1 &&
                        !options->max_extent[theirs];
    }
    VR_TRY(vr_grid_init(shown));
    domain->grid = domain->flat ? (vr_grid){.shape = {1, 1, 1, shown->positions}} : *shown;
    domain->grid.mask = options->mask;
    return vr_grid_init(&domain->grid);
}

void vr_domain_destroy(vr_domain *domain)
{
    vr_grid_destroy(&domain->grid);
}

void vr_domain_tighten(const vr_domain *domain, vr_box *core)
{
    vr_grid_tighten(&domain->grid, core);
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        size_t align = domain->cuttable[axis] ? domain->align[axis] : domain->grid.shape[axis];
        core->low[axis] -= core->low[axis] % align;
        core->high[axis] =
            vr_min(vr_divide_up(core->high[axis], align) * align, domain->grid.shape[axis]);
    }
}

vr_piece vr_domain_whole(const vr_domain *domain)
{
    vr_piece piece = {.core = vr_grid_box(&domain->grid), .core_items = domain->grid.items};
    vr_domain_tighten(domain, &piece.core);
    vr_piece_measure(domain, &piece);
    return piece;
}

void vr_piece_measure(const vr_domain *domain, vr_piece *piece)
{
    vr_box box = vr_grid_add_halo(&domain->grid, &piece->core);
    piece->box_items = domain->has_halo ? vr_grid_count(&domain->grid, &box) : piece->core_items;
    piece->size = domain->packed ? piece->box_items : vr_box_volume(&box);
}

/* The least box that holds a range of positions. */
static vr_box box_round(const vr_grid *grid, size_t first, size_t last)
{
    size_t from[VR_AXES], to[VR_AXES];
    vr_grid_coordinates(grid, first, from);
    vr_grid_coordinates(grid, last, to);
    vr_box box = vr_grid_box(grid);
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        box = vr_box_slab(&box, axis, from[axis], to[axis] + 1);
        if (from[axis] != to[axis])
            break;
    }
    return box;
}

vramp_segment vr_piece_show(const vr_domain *domain, const vr_piece *piece)
{
    const vr_grid *grid = &domain->grid;
    size_t last[VR_AXES];
    for (unsigned axis = 0; axis < VR_AXES; axis++)
        last[axis] = piece->core.high[axis] - 1;
    vramp_segment segment = {.struct_size = sizeof segment,
                             .items = piece->size,
                             .core_items = piece->core_items,
                             .halo_items = piece->box_items - piece->core_items,
                             .job_items = grid->items,
                             .extent = {1, 1, 1, 1},
                             .core_extent = {1, 1, 1, 1},
                             .first_position = vr_grid_position(grid, piece->core.low),
                             .end_position = vr_grid_position(grid, last) + 1};
    vr_box core = domain->flat
                      ? box_round(&domain->shown, segment.first_position, segment.end_position - 1)
                      : piece->core;
    vr_box box = vr_grid_add_halo(&domain->shown, &core);
    for (unsigned axis = domain->first_axis, theirs = 0; axis < VR_AXES; axis++, theirs++) {
        segment.origin[theirs] = box.low[axis];
        segment.extent[theirs] = vr_box_extent(&box, axis);
        segment.core_origin[theirs] = core.low[axis];
        segment.core_extent[theirs] = vr_box_extent(&core, axis);
    }
    return segment;
}
