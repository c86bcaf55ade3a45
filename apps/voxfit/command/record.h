/* The record of a fit: what went in, the settings, what came out, and how it was split. Users keep
 * it, so keys are only ever added. docs/voxfit.md lists them. */
#ifndef VOXFIT_COMMAND_RECORD_H
#define VOXFIT_COMMAND_RECORD_H

#include "command/fit_options.h"

/* NULL if there is no memory. */
json_t *record_make(const fit_options *options, const vramp_device_info *device, const scan *input,
                    const fit_result *result, double seconds);

#endif
