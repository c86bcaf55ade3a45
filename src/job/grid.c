#include "job/grid.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

#define MOST_RANKS ((size_t)1 << 20)
#define LOW_BITS 0x0101010101010101U

static uint64_t word_at(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Eight bytes at a time; a byte of `flags` holds the count of up to 31 words. */
static size_t count_nonzero(const uint8_t *bytes, size_t length)
{
    size_t count = 0;
    while (length >= 8) {
        uint64_t flags = 0;
        for (size_t words = vr_min(length / 8, 31); words--; bytes += 8, length -= 8) {
            uint64_t word = word_at(bytes), low = 0x7F * LOW_BITS;
            flags += (((word & low) + low) | word) >> 7 & LOW_BITS;
        }
        count += flags * LOW_BITS >> 56;
    }
    while (length--)
        count += *bytes++ != 0;
    return count;
}

vramp_status vr_grid_init(vr_grid *grid)
{
    grid->positions = 1;
    for (unsigned axis = VR_AXES; axis--;) {
        grid->pitch[axis] = grid->positions;
        grid->positions *= grid->shape[axis];
    }
    grid->items = grid->mask ? 0 : grid->positions;
    if (!grid->mask)
        return VRAMP_OK;
    for (grid->rank_shift = 8; grid->positions >> grid->rank_shift > MOST_RANKS;)
        grid->rank_shift++;
    size_t step = (size_t)1 << grid->rank_shift, count = grid->positions / step + 1;
    grid->ranks = vr_alloc(count * sizeof *grid->ranks);
    if (!grid->ranks)
        return vr_fail_memory();
    for (size_t i = 0; i < count; i++) {
        grid->ranks[i] = grid->items;
        grid->items +=
            count_nonzero(grid->mask + i * step, vr_min(step, grid->positions - i * step));
    }
    return VRAMP_OK;
}

void vr_grid_destroy(vr_grid *grid)
{
    vr_free(grid->ranks);
}

size_t vr_box_volume_from(const vr_box *box, unsigned axis)
{
    size_t volume = 1;
    for (; axis < VR_AXES; axis++)
        volume *= vr_box_extent(box, axis);
    return volume;
}

vr_box vr_box_slab(const vr_box *box, unsigned axis, size_t low, size_t high)
{
    vr_box slab = *box;
    slab.low[axis] = low;
    slab.high[axis] = high;
    return slab;
}

vr_box vr_box_overlap(const vr_box *a, const vr_box *b)
{
    vr_box both;
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        both.low[axis] = vr_max(a->low[axis], b->low[axis]);
        both.high[axis] = vr_max(both.low[axis], vr_min(a->high[axis], b->high[axis]));
    }
    return both;
}

bool vr_box_holds(const vr_box *outer, const vr_box *inner)
{
    vr_box both = vr_box_overlap(outer, inner);
    return vr_box_volume(&both) == vr_box_volume(inner);
}

vr_box vr_grid_box(const vr_grid *grid)
{
    vr_box box = {{0}, {0}};
    memcpy(box.high, grid->shape, sizeof box.high);
    return box;
}

vr_box vr_grid_add_halo(const vr_grid *grid, const vr_box *core)
{
    vr_box box;
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        box.low[axis] = vr_subtract(core->low[axis], grid->halo[axis]);
        box.high[axis] = vr_min(core->high[axis] + grid->halo[axis], grid->shape[axis]);
    }
    return box;
}

size_t vr_grid_position(const vr_grid *grid, const size_t *coordinates)
{
    size_t position = 0;
    for (unsigned axis = 0; axis < VR_AXES; axis++)
        position += coordinates[axis] * grid->pitch[axis];
    return position;
}

void vr_grid_coordinates(const vr_grid *grid, size_t position, size_t *coordinates)
{
    for (unsigned axis = 0; axis < VR_AXES; axis++) {
        coordinates[axis] = position / grid->pitch[axis];
        position %= grid->pitch[axis];
    }
}

size_t vr_grid_rank(const vr_grid *grid, size_t position)
{
    if (!grid->mask)
        return position;
    size_t index = position >> grid->rank_shift, known = index << grid->rank_shift;
    return grid->ranks[index] + count_nonzero(grid->mask + known, position - known);
}

size_t vr_grid_count_range(const vr_grid *grid, size_t first, size_t end)
{
    if (grid->mask && (end - first) >> grid->rank_shift == 0)
        return count_nonzero(grid->mask + first, end - first);
    return vr_grid_rank(grid, end) - vr_grid_rank(grid, first);
}

size_t vr_grid_count(const vr_grid *grid, const vr_box *box)
{
    size_t volume = vr_box_volume(box), count = 0;
    if (!grid->mask || !volume)
        return volume;
    vr_row row = vr_row_first(grid, box, vr_grid_row_axis(grid, box));
    do
        count += vr_grid_count_range(grid, row.position, row.position + row.length);
    while (vr_row_next(grid, box, &row));
    return count;
}

/* In steps that double while they find nothing, and halve once they do. */
static void tighten_face(const vr_grid *grid, vr_box *box, unsigned axis, bool upper)
{
    for (size_t step = 1; step;) {
        step = vr_min(step, vr_box_extent(box, axis) - 1);
        size_t low = upper ? box->high[axis] - step : box->low[axis];
        vr_box face = vr_box_slab(box, axis, low, low + step);
        if (vr_grid_count(grid, &face)) {
            step /= 2;
            continue;
        }
        if (upper)
            box->high[axis] -= step;
        else
            box->low[axis] += step;
        step *= 2;
    }
}

void vr_grid_tighten(const vr_grid *grid, vr_box *box)
{
    for (unsigned axis = 0; grid->mask && axis < VR_AXES; axis++) {
        tighten_face(grid, box, axis, false);
        tighten_face(grid, box, axis, true);
    }
}

size_t vr_grid_next_run(const vr_grid *grid, size_t *position, size_t end)
{
    size_t at = *position;
    if (!grid->mask)
        return end - at;
    while (end - at >= 8 && !word_at(grid->mask + at))
        at += 8;
    while (at < end && !grid->mask[at])
        at++;
    *position = at;
    const uint8_t *gap = memchr(grid->mask + at, 0, end - at);
    return gap ? (size_t)(gap - grid->mask) - at : end - at;
}

unsigned vr_grid_row_axis(const vr_grid *grid, const vr_box *box)
{
    unsigned axis = VR_LAST_AXIS;
    while (axis && vr_box_extent(box, axis) == grid->shape[axis])
        axis--;
    return axis;
}

vr_row vr_row_first(const vr_grid *grid, const vr_box *box, unsigned axis)
{
    vr_row row = {axis, {0}, vr_grid_position(grid, box->low), vr_box_volume_from(box, axis)};
    memcpy(row.at, box->low, sizeof row.at);
    return row;
}
