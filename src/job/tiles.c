/* Along an axis, every box but the last has one length, also at the domain's edge, where the core
 * takes the place of the halo. The counts are raised one axis at a time, wherever that shrinks a
 * tile the most for the work that it adds. */
#include "job/tiles.h"

#include "base/error.h"

/* Tiles get shorter by at least this part, which bounds the search. */
#define FINE_STEPS 64

/* Long rows are made a multiple of this, or kernels cannot load them as vectors. */
#define VECTOR 8
#define LONG_ROW 32

typedef struct tiling {
    const vr_domain *domain;
    vr_box box; /* the piece's, with its halo */
    size_t counts[VR_AXES];
} tiling;

static size_t halos(const tiling *t, unsigned axis)
{
    return 2 * t->domain->grid.halo[axis];
}

/* By how much a tile of that step is longer than whole vectors. */
static size_t excess(const tiling *t, unsigned axis, size_t step)
{
    bool matters = axis == VR_LAST_AXIS && step >= LONG_ROW && VECTOR % t->domain->align[axis] == 0;
    return matters ? (step + halos(t, axis)) % VECTOR : 0;
}

/* From one cut to the next. */
static size_t stride(const tiling *t, unsigned axis)
{
    size_t inner = vr_subtract(vr_box_extent(&t->box, axis), halos(t, axis));
    size_t align = t->domain->align[axis];
    size_t step = vr_divide_up(vr_divide_up(inner, t->counts[axis]), align) * align;
    return step + (VECTOR - excess(t, axis, step)) % VECTOR;
}

static size_t length(const tiling *t, unsigned axis)
{
    return vr_min(stride(t, axis) + halos(t, axis), vr_box_extent(&t->box, axis));
}

/* The least count whose stride is within `step`. */
static size_t count_for(const tiling *t, unsigned axis, size_t step)
{
    return vr_divide_up(vr_box_extent(&t->box, axis) - halos(t, axis),
                        step - excess(t, axis, step));
}

static size_t volume_from(const tiling *t, unsigned axis)
{
    size_t volume = 1;
    for (; axis < VR_AXES; axis++)
        volume *= length(t, axis);
    return volume;
}

static double work(const tiling *t)
{
    double total = 1, row = 0;
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        double extent = (double)vr_box_extent(&t->box, axis);
        total *= 1 + (double)halos(t, axis) * (double)(t->counts[axis] - 1) / extent;
        row = t->counts[axis] > 1 ? (double)volume_from(t, axis) : row;
    }
    return total * (1 + (row > 0 ? vr_partition_row_cost(row) : 0));
}

/* False if tiles can get no shorter there. */
static bool shorten(tiling *t, unsigned axis)
{
    size_t align = t->domain->align[axis], step = stride(t, axis);
    if (!t->domain->cuttable[axis] || step <= align)
        return false;
    size_t less = vr_max(step / FINE_STEPS / align, 1) * align;
    t->counts[axis] = count_for(t, axis, step - less);
    return true;
}

/* Outer axes win ties. */
static bool refine(tiling *t)
{
    tiling best = *t;
    double least = 0;
    bool found = false;
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        tiling finer = *t;
        if (!shorten(&finer, axis))
            continue;
        double gain = (double)length(t, axis) / (double)length(&finer, axis) - 1;
        double price = (work(&finer) / work(t) - 1) / gain;
        if (!found || price < least) {
            best = finer;
            least = price;
        }
        found = true;
    }
    *t = best;
    return found;
}

/* The last step may have left room for longer tiles along other axes. */
static void relax(tiling *t, size_t cap)
{
    for (unsigned axis = VR_AXES; axis--;) {
        size_t most = cap / (volume_from(t, 0) / length(t, axis)), align = t->domain->align[axis];
        if (most >= vr_box_extent(&t->box, axis))
            t->counts[axis] = 1;
        else
            t->counts[axis] = count_for(t, axis, (most - halos(t, axis)) / align * align);
    }
}

static vr_piece tile(const tiling *t, const vr_piece *piece, size_t index)
{
    vr_piece part = {.core = piece->core};
    for (unsigned axis = VR_AXES; axis--; index /= t->counts[axis]) {
        size_t at = index % t->counts[axis], start = t->box.low[axis] + t->domain->grid.halo[axis];
        if (at)
            part.core.low[axis] = start + at * stride(t, axis);
        if (at + 1 < t->counts[axis])
            part.core.high[axis] = start + (at + 1) * stride(t, axis);
    }
    part.core_items = vr_box_volume(&part.core);
    vr_piece_measure(t->domain, &part);
    return part;
}

/* False if no tiles are within `cap`. */
static bool lay(tiling *t, const vr_domain *domain, const vr_piece *piece, size_t cap)
{
    *t = (tiling){domain, vr_grid_add_halo(&domain->grid, &piece->core), {1, 1, 1, 1}};
    while (volume_from(t, 0) > cap)
        if (!refine(t))
            return false;
    relax(t, cap);
    return true;
}

double vr_tiles_yield(const vr_domain *domain, const vr_piece *piece, size_t cap)
{
    tiling t;
    return lay(&t, domain, piece, cap) ? 1 / work(&t) : 0;
}

vramp_status vr_tiles_cut(const vr_domain *domain, const vr_piece *piece, size_t cap,
                          vr_pieces *pieces)
{
    tiling t;
    pieces->count = 0;
    if (!lay(&t, domain, piece, cap))
        return VRAMP_OK;
    size_t count = 1;
    for (unsigned axis = 0; axis < VR_AXES; axis++)
        count *= t.counts[axis];
    if (count > VR_MOST_PIECES)
        return VRAMP_OK;
    if (!vr_vector_room(pieces, count))
        return vr_fail_memory();
    for (; pieces->count < count; pieces->count++)
        pieces->items[pieces->count] = tile(&t, piece, pieces->count);
    return VRAMP_OK;
}
