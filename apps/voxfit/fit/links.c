#include "fit/links.h"

#include "base/team.h"

#include <stdlib.h>

typedef struct linker {
    const scan *input;
    int axes;
    size_t *starts;  /* for each line along x, the number of its first masked voxel */
    size_t *entries; /* for each slice, the number of its first link in the table */
    links *out;
} linker;

bool links_suffice(const geometry *grid)
{
    return grid->shape[0] >> VOXFIT_LINK_BITS(1) == 0 &&
           (grid->shape[0] * grid->shape[1]) >> VOXFIT_LINK_BITS(2) == 0 &&
           geometry_positions(grid) <= UINT32_MAX;
}

static vramp_status count_slice(void *context, size_t z)
{
    const linker *self = context;
    const size_t width = self->input->grid.shape[0], height = self->input->grid.shape[1];
    for (size_t line = z * height; line < (z + 1) * height; line++) {
        const uint8_t *inside = self->input->mask + line * width;
        uint32_t count = 0;
        for (size_t x = 0; x < width; x++)
            count += inside[x];
        self->starts[line + 1] = count;
    }
    return VRAMP_OK;
}

/* Adds the neighbours in the line `other` to the links of one line. */
static void link_lines(const linker *self, size_t line, size_t other, int shift, uint64_t *to)
{
    const size_t width = self->input->grid.shape[0];
    const uint8_t *ours = self->input->mask + line * width;
    const uint8_t *theirs = self->input->mask + other * width;
    size_t i = self->starts[line], j = self->starts[other], end = self->starts[line + 1];
    for (size_t x = 0; i < end; i += ours[x], to += ours[x], j += theirs[x], x++)
        if (ours[x] & theirs[x])
            *to |= (uint64_t)(other < line ? i - j : j - i) << shift;
}

/* Returns the number of the line's voxels. */
static size_t link_line(const linker *self, size_t y, size_t z, uint64_t *to)
{
    const size_t *shape = self->input->grid.shape, line = z * shape[1] + y;
    const size_t at[] = {0, y, z}, apart[] = {0, 1, shape[1]};
    const size_t count = self->starts[line + 1] - self->starts[line];
    const uint8_t *inside = self->input->mask + line * shape[0];
    for (size_t x = 0, i = 0; i < count; x++)
        if (inside[x])
            to[i++] = (x && inside[x - 1]) + 2 * (x + 1 < shape[0] && inside[x + 1]);
    for (int axis = 1, shift = 2; axis < self->axes; shift += 2 * VOXFIT_LINK_BITS(axis), axis++) {
        if (at[axis])
            link_lines(self, line, line - apart[axis], shift, to);
        if (at[axis] + 1 < shape[axis])
            link_lines(self, line, line + apart[axis], shift + VOXFIT_LINK_BITS(axis), to);
    }
    return count;
}

/* With no table yet, it marks the changes and counts them. */
static vramp_status link_slice(void *context, size_t z)
{
    const linker *self = context;
    const size_t height = self->input->grid.shape[1];
    uint64_t line[1 << VOXFIT_LINK_BITS(1)], *table = self->out->table;
    size_t voxel = self->starts[z * height], changes = 0;
    for (size_t y = 0; y < height; y++)
        for (size_t i = 0, count = link_line(self, y, z, line); i < count; i++, voxel++) {
            if (i && line[i] == line[i - 1])
                continue;
            if (table)
                table[self->entries[z] + changes] = line[i];
            else
                __atomic_fetch_or(&self->out->groups[voxel / 32].changes, 1U << voxel % 32,
                                  __ATOMIC_RELAXED);
            changes++;
        }
    if (!table)
        self->entries[z + 1] = changes;
    return VRAMP_OK;
}

static void accumulate(size_t *counts, size_t length)
{
    for (size_t i = 0; i < length; i++)
        counts[i + 1] += counts[i];
}

static vramp_status link_all(linker *self, size_t slices, size_t lines)
{
    links *out = self->out;
    TRY(team_run(slices, count_slice, self));
    accumulate(self->starts, lines);
    TRY(team_run(slices, link_slice, self));
    accumulate(self->entries, slices);
    for (voxfit_link_group *group = out->groups; group < out->groups + out->group_count; group++) {
        group->before = (uint32_t)out->count;
        out->count += (size_t)__builtin_popcount(group->changes);
    }
    out->table = calloc(out->count + 1, sizeof *out->table);
    return out->table ? team_run(slices, link_slice, self) : NO_MEMORY("the voxels' neighbours");
}

vramp_status links_make(const scan *input, int axes, links *out)
{
    size_t slices = input->grid.shape[2], lines = slices * input->grid.shape[1];
    *out = (links){.group_count = input->voxels / 32 + 1};
    out->groups = calloc(out->group_count, sizeof *out->groups);
    size_t *counts = calloc(lines + slices + 2, sizeof *counts);
    vramp_status status =
        out->groups && counts
            ? link_all(&(linker){input, axes, counts, counts + lines + 1, out}, slices, lines)
            : NO_MEMORY("the voxels' neighbours");
    free(counts);
    return status;
}

void links_free(links *self)
{
    free(self->groups);
    free(self->table);
}
