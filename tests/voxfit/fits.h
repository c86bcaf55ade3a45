/* Fits in memory, on the device that VRAMP_TEST_DEVICE names. */
#ifndef VRAMP_TESTS_VOXFIT_FITS_H
#define VRAMP_TESTS_VOXFIT_FITS_H

#include "images.h"

#include "fit/fit.h"
#include "phantom/phantom.h"

#define SKIPPED 77

/* Exits with a skip if the tests are for a GPU and there is none. */
void fits_open(void);
int fits_close(void **state);

bool fits_on_gpu(void);

const voxfit_model *model_named(const char *name);

/* Makes `got` a phantom, with the model's own protocol but for `te`, and returns its true maps.
 * Both last until the next call. */
const float *make_brain(phantom brain, const char *te);
#define BRAIN(name, ...) make_brain((phantom){.model = model_named(name), __VA_ARGS__}, NULL)

/* Keeps the voxels of `got` for which `keep` is true. */
void keep_voxels(bool (*keep)(size_t position));

/* Of `got`. The result lasts until the next but one. */
vramp_status try_fit(const fit_settings *settings, const fit_result **out);
const fit_result *fit(const fit_settings *settings);

double rms_difference(const float *a, const float *b);

/* The share of the voxels of `got`, of those not at a bound, in which an r2star fit is within 1% of
 * a least-squares fit that shares no code with it. */
double share_like_least_squares(const fit_result *result);

#define WITHIN(value, low, high)                                                                   \
    do {                                                                                           \
        double measured = (value);                                                                 \
        if (!(measured >= (low) && measured <= (high)))                                            \
            fail_msg("%s is %g, not %g to %g", #value, measured, (double)(low), (double)(high));   \
    } while (0)

#endif
