/* The command line of a fit. */
#ifndef VOXFIT_COMMAND_FIT_OPTIONS_H
#define VOXFIT_COMMAND_FIT_OPTIONS_H

#include "fit/fit.h"

typedef struct fit_options {
    scan_request scan;
    fit_settings settings;
    const char *out, *device;
    const char *limit; /* still text: it may be a percentage of the device */
} fit_options;

/* Returns CLI_PROCEED, or the exit status once it has printed help or an error. */
int fit_options_parse(const voxfit_model *model, int argc, char **argv, fit_options *out);

#endif
