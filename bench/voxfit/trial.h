/* What a case works with: a phantom in memory, and timed fits of it. Failures stick, as in a rig.
 */
#ifndef VRAMP_BENCH_VOXFIT_TRIAL_H
#define VRAMP_BENCH_VOXFIT_TRIAL_H

#include "../job/rig.h"
#include "fit/fit.h"

typedef struct trial_phantom {
    const char *model;
    size_t shape[3];                 /* a quick run has a tiny one */
    size_t device_bytes, host_bytes; /* enough for its cases */
    bool with_truth;
} trial_phantom;

typedef struct trial {
    rig on;
    const voxfit_model *model;
    scan input;
    float *truth; /* the first parameter's true map, if asked for */
} trial;

typedef enum trial_runs {
    TRIAL_ONCE,
    TRIAL_REPEATED /* a first run, then those that count, all in one pool */
} trial_runs;

typedef struct timed_fit {
    double seconds, first_seconds; /* of fit_run alone */
    size_t live_bytes, held_bytes; /* the pool's peaks over all runs */
    size_t limit_bytes;
    fit_result result; /* of the last run */
} timed_fit;

extern const trial_phantom trial_1mm;
extern const report_unit trial_seconds, trial_mebibytes, trial_count;

/* If it returns false, the case was reported as skipped or failed and there is nothing to close. */
bool trial_open(trial *self, bench *run, const char *case_name, const trial_phantom *wanted);
void trial_close(trial *self);

/* Adam with 3D total variation, which never stops early. */
fit_settings trial_tv_settings(const trial *self, uint32_t iterations);

/* In a fresh pool with the settings' limit. If it returns false, the fit was reported as skipped or
 * the case as failed. Either way, out->result is for fit_result_free. */
bool trial_fit(trial *self, const char *name, const fit_settings *settings, trial_runs runs,
               timed_fit *out);

/* A row named `name`/`detail`. */
void trial_row(const trial *self, const char *name, const char *detail, const char *subject,
               double value, const report_unit *unit);

/* The segments and the memory of a fit under a limit. */
void trial_split_rows(const trial *self, const char *name, const timed_fit *fit);

double trial_rms_difference(const float *a, const float *b, size_t count);

#endif
