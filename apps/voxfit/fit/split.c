#include "fit/split.h"

#include "base/status.h"

#include <stdlib.h>

vramp_job_options split_domain(const geometry *grid, const uint8_t *mask)
{
    return (vramp_job_options){.struct_size = sizeof(vramp_job_options),
                               .dimensions = 3,
                               .shape = {grid->shape[2], grid->shape[1], grid->shape[0]},
                               .mask = mask,
                               .flags = VRAMP_JOB_PACKED};
}

int split_list_segment(void *list, const vramp_segment *segment)
{
    return json_array_append_new(list,
                                 json_pack("{s:I, s:I}", "items", (json_int_t)segment->core_items,
                                           "halo_items", (json_int_t)segment->halo_items));
}

/* Each of a line's counts becomes the sum of those within `halo` of it. */
static void sum_line(uint32_t *line, size_t stride, size_t length, size_t halo, uint32_t *before)
{
    for (size_t i = 0; i < length; i++)
        before[i + 1] = before[i] + line[i * stride];
    for (size_t i = 0; i < length; i++)
        line[i * stride] =
            before[i + halo < length ? i + halo + 1 : length] - before[i > halo ? i - halo : 0];
}

/* The most that one voxel and its halo come to; 0 if there is no memory to count them. */
static size_t least_cap(const vramp_job_options *options)
{
    const size_t *shape = options->shape;
    const uint8_t *mask = options->mask;
    size_t positions = shape[0] * shape[1] * shape[2], most = 0;
    uint32_t *counts = calloc(positions + shape[0] + shape[1] + shape[2], sizeof *counts);
    if (!counts)
        return 0;
    for (size_t at = 0; at < positions; at++)
        counts[at] = mask[at];
    for (size_t axis = 3, stride = 1; axis-- > 0; stride *= shape[axis])
        for (size_t start = 0; start < positions; start += stride * shape[axis])
            for (size_t i = 0; i < stride; i++)
                sum_line(counts + start + i, stride, shape[axis], options->halo[axis],
                         counts + positions);
    for (size_t at = 0; at < positions; at++)
        if (mask[at] && counts[at] > most)
            most = counts[at];
    free(counts);
    return most;
}

vramp_status split_refuse_cap(const vramp_job_options *options)
{
    size_t least = least_cap(options);
    if (least > options->max_items)
        return BAD_INPUT("--max-voxels is %zu, but with a halo of %zu it must be at least %zu, for "
                         "one voxel and the masked voxels around it",
                         options->max_items, options->halo[2], least);
    return BAD_INPUT("--max-voxels %zu is too small: it would make too many segments",
                     options->max_items);
}
