#include "fit/links.h"

#include "base/team.h"

#include <stdlib.h>
#include <voxfit/solve/work.h>

typedef struct linker {
    const scan *input;
    int axes;
    size_t *starts; /* for each line along x, the number of its first masked voxel */
    uint64_t *links;
} linker;

bool links_suffice(const geometry *grid)
{
    return grid->shape[0] >> VOXFIT_LINK_BITS(1) == 0 &&
           (grid->shape[0] * grid->shape[1]) >> VOXFIT_LINK_BITS(2) == 0;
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

static void link_lines(const linker *self, size_t line, size_t other, int shift)
{
    const size_t width = self->input->grid.shape[0];
    const uint8_t *ours = self->input->mask + line * width;
    const uint8_t *theirs = self->input->mask + other * width;
    size_t i = self->starts[line], j = self->starts[other], end = self->starts[line + 1];
    for (size_t x = 0; i < end; i += ours[x], j += theirs[x], x++)
        if (ours[x] & theirs[x])
            self->links[i] |= (uint64_t)(other < line ? i - j : j - i) << shift;
}

static vramp_status link_slice(void *context, size_t z)
{
    const linker *self = context;
    const size_t *shape = self->input->grid.shape;
    for (size_t y = 0; y < shape[1]; y++) {
        size_t line = z * shape[1] + y, i = self->starts[line];
        const uint8_t *inside = self->input->mask + line * shape[0];
        for (size_t x = 0; i < self->starts[line + 1]; x++)
            if (inside[x])
                self->links[i++] = (x && inside[x - 1]) + 2 * (x + 1 < shape[0] && inside[x + 1]);
        const size_t at[] = {0, y, z}, apart[] = {0, 1, shape[1]};
        for (int axis = 1, shift = 2; axis < self->axes;
             shift += 2 * VOXFIT_LINK_BITS(axis), axis++) {
            if (at[axis])
                link_lines(self, line, line - apart[axis], shift);
            if (at[axis] + 1 < shape[axis])
                link_lines(self, line, line + apart[axis], shift + VOXFIT_LINK_BITS(axis));
        }
    }
    return VRAMP_OK;
}

vramp_status links_make(const scan *input, int axes, uint64_t *links)
{
    size_t slices = input->grid.shape[2], lines = slices * input->grid.shape[1];
    linker self = {input, axes, calloc(lines + 1, sizeof *self.starts), links};
    if (!self.starts)
        return NO_MEMORY("the voxels' neighbours");
    vramp_status status = team_run(slices, count_slice, &self);
    for (size_t line = 0; line < lines; line++)
        self.starts[line + 1] += self.starts[line];
    if (status == VRAMP_OK)
        status = team_run(slices, link_slice, &self);
    free(self.starts);
    return status;
}
