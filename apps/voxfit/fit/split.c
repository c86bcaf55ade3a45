#include "fit/split.h"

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
