/* What a fit needs to know of the whole scan. It comes from a fixed sample of the voxels, and so
 * does not depend on the split. */
#ifndef VOXFIT_FIT_SURVEY_H
#define VOXFIT_FIT_SURVEY_H

#include "fit/fit.h"

/* With more volumes than this beyond the unknowns, a voxel tells its own noise well enough. With
 * fewer, its posterior has tails so heavy that the mean is useless. */
#define SURVEY_MOST_SPARE 5

/* A high percentile of the largest signals, so that it is tissue's even if most is background. */
float survey_peak(const scan *input);

/* The noise's standard deviation, from the residuals of least-squares fits in bright voxels.
 * `spare` is the volumes beyond the unknowns, from 1 to SURVEY_MOST_SPARE. */
vramp_status survey_noise(vramp_pool *pool, const vramp_device_info *device, const scan *input,
                          const fit_settings *settings, size_t spare, double *out);

#endif
