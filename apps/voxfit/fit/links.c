#include "fit/links.h"

#include "base/team.h"

#include <stdlib.h>
#include <string.h>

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

/* A place in a line along x. */
typedef struct cursor {
    const uint8_t *inside;
    size_t voxel;  /* the number of the next masked one */
    size_t change; /* where the mask next differs */
    int shift;     /* of this neighbour in a link */
} cursor;

/* The line itself, and then those beside it. Returns their number. */
static size_t find_lines(const linker *self, size_t y, size_t z, cursor *cursors)
{
    const size_t *shape = self->input->grid.shape, own = z * shape[1] + y;
    const size_t at[] = {0, y, z}, apart[] = {0, 1, shape[1]};
    size_t count = 1;
    cursors[0] = (cursor){self->input->mask + own * shape[0], self->starts[own], 0, 1};
    for (int n = 2, shift = 2; n < 2 * self->axes; shift += VOXFIT_LINK_BITS(n / 2), n++) {
        if (at[n / 2] == (n % 2 ? shape[n / 2] - 1 : 0))
            continue;
        size_t line = n % 2 ? own + apart[n / 2] : own - apart[n / 2];
        cursors[count++] =
            (cursor){self->input->mask + line * shape[0], self->starts[line], 0, shift};
    }
    return count;
}

/* The link at x holds up to the place that is returned. */
static size_t link_at(cursor *own, size_t count, size_t x, size_t width, uint64_t *link)
{
    size_t end = width;
    *link = (x && own->inside[x - 1]) + 2 * (x + 1 < width && own->inside[x + 1]);
    bool amid = *link == 3;
    for (cursor *c = own; c < own + count; c++) {
        if (c->change == x) {
            const uint8_t *other = memchr(c->inside + x, !c->inside[x], width - x);
            c->change = other ? (size_t)(other - c->inside) : width;
        }
        end = c->change < end ? c->change : end;
        if (c->inside[x])
            *link |= (uint64_t)llabs((long long)c->voxel - (long long)own->voxel) << c->shift;
    }
    return !own->inside[x] ? end : amid ? end - (end == own->change) : x + 1;
}

/* With no table yet, it marks the changes and counts them. */
static vramp_status link_slice(void *context, size_t z)
{
    const linker *self = context;
    const size_t *shape = self->input->grid.shape;
    uint64_t link, *table = self->out->table;
    size_t changes = 0;
    for (size_t y = 0; y < shape[1]; y++) {
        cursor lines[5];
        size_t count = find_lines(self, y, z, lines), last = self->starts[z * shape[1] + y + 1];
        for (size_t x = 0, end; lines->voxel < last; x = end) {
            end = link_at(lines, count, x, shape[0], &link);
            if (lines->inside[x] && table)
                table[self->entries[z] + changes] = link;
            else if (lines->inside[x])
                __atomic_fetch_or(&self->out->groups[lines->voxel / 32].changes,
                                  1U << lines->voxel % 32, __ATOMIC_RELAXED);
            changes += lines->inside[x];
            for (cursor *c = lines; c < lines + count; c++)
                c->voxel += c->inside[x] * (end - x);
        }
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
