/* A volume as a job's domain, and its segments as JSON. */
#ifndef VOXFIT_FIT_SPLIT_H
#define VOXFIT_FIT_SPLIT_H

#include "files/geometry.h"

#include <jansson.h>
#include <vramp/job.h>

/* A packed job over the mask, with no halo yet. Its axes are z, y and x. */
vramp_job_options split_domain(const geometry *grid, const uint8_t *mask);

/* A vramp_segment_visit_fn: appends {"items", "halo_items"} to the json_t array at `list`. */
int split_list_segment(void *list, const vramp_segment *segment);

/* Says why vramp refused the max_items of a split_domain. Its own message names only the first
 * misfit that it meets, and a user who took that number would be refused again. */
vramp_status split_refuse_cap(const vramp_job_options *options);

#endif
