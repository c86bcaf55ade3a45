/* Fits under a limit of a share of their need, which is the unsplit fit's peak of live bytes. */
#include <string.h>

#include "cases.h"
#include "trial.h"

#define UNSPLIT "unsplit"

/* Each times the unsplit fit's seconds. */
#define MCMC_TARGET 1.1
#define ADAM_TARGET 1.5

static const report_unit iteration_time = {"ms/iter", 3, false};

static bool same_bits(const fit_result *a, const fit_result *b, size_t voxels)
{
    bool same = a->map_count == b->map_count && a->iterations == b->iterations;
    for (size_t i = 0; same && i < a->map_count; i++)
        same = memcmp((const void *)a->maps[i].values, (const void *)b->maps[i].values,
                      voxels * sizeof(float)) == 0;
    return same;
}

/* As trial_fit, in one of `parts` of the need. */
static bool fit_split(trial *self, const char *name, fit_settings settings, const timed_fit *whole,
                      size_t parts, trial_runs runs, timed_fit *out)
{
    if (whole->result.report.segments > 1) {
        report_skip(self->on.run->report, name, REPORT_OURS, "the unsplit fit does not fit here");
        *out = (timed_fit){0};
        return false;
    }
    settings.limit_bytes = whole->live_bytes / parts;
    if (!trial_fit(self, name, &settings, runs, out))
        return false;
    if (!same_bits(&whole->result, &out->result, self->input.voxels))
        rig_fail(&self->on, name, "the maps are not those of the unsplit fit");
    return !self->on.failed;
}

static void compare_eighth(trial *self, const char *name, fit_settings settings, double target)
{
    timed_fit whole, split = {0};
    if (trial_fit(self, name, &settings, TRIAL_REPEATED, &whole) &&
        fit_split(self, name, settings, &whole, 8, TRIAL_REPEATED, &split)) {
        rig_row(&self->on, name, REPORT_OURS, split.seconds, &trial_seconds);
        rig_row(&self->on, name, UNSPLIT, whole.seconds, &trial_seconds);
        rig_row(&self->on, name, REPORT_TARGET, target * whole.seconds, &trial_seconds);
        trial_row(self, name, "first", REPORT_OURS, split.first_seconds, &trial_seconds);
        trial_row(self, name, "first", UNSPLIT, whole.first_seconds, &trial_seconds);
        trial_split_rows(self, name, &split);
        trial_row(self, name, "live", UNSPLIT, (double)whole.live_bytes / MIB, &trial_mebibytes);
        trial_row(self, name, "held", UNSPLIT, (double)whole.held_bytes / MIB, &trial_mebibytes);
        if (settings.solver == FIT_ADAM && settings.tolerance > 0)
            trial_row(self, name, "iterations", REPORT_OURS, split.result.iterations, &trial_count);
    }
    fit_result_free(&split.result);
    fit_result_free(&whole.result);
}

void case_mcmc(bench *run)
{
    trial self;
    if (!trial_open(&self, run, "mcmc", &trial_1mm))
        return;
    compare_eighth(&self, "mcmc", fit_defaults(self.model, FIT_MCMC, run->quick ? 50 : 20000),
                   MCMC_TARGET);
    trial_close(&self);
}

void case_adam(bench *run)
{
    trial self;
    if (!trial_open(&self, run, "adam", &trial_1mm))
        return;
    const fit_settings stopping = fit_defaults(self.model, FIT_ADAM, run->quick ? 40 : 1000);
    fit_settings fixed = stopping;
    fixed.tolerance = 0;
    compare_eighth(&self, "adam", fixed, ADAM_TARGET);
    compare_eighth(&self, "adam_stopping", stopping, ADAM_TARGET);
    trial_close(&self);
}

static const struct {
    const char *name;
    size_t parts;
    uint32_t per_round; /* 0: voxfit's choice */
} tv_splits[] = {
    {"tv_half", 2, 0},         {"tv_eighth", 8, 0},     {"tv_eighth_by1", 8, 1},
    {"tv_eighth_by2", 8, 2},   {"tv_eighth_by4", 8, 4}, {"tv_eighth_by5", 8, 5},
    {"tv_eighth_by10", 8, 10},
};

void case_tv_split(bench *run)
{
    trial self;
    if (!trial_open(&self, run, "tv_split", &trial_1mm))
        return;
    fit_settings settings = trial_tv_settings(&self, run->quick ? 4 : 200);
    const double scale = 1e3 / settings.iterations;
    timed_fit whole;
    trial_fit(&self, "tv_split", &settings, TRIAL_REPEATED, &whole);
    for (size_t i = 0; i < COUNT_OF(tv_splits) && !self.on.failed; i++) {
        const char *name = tv_splits[i].name;
        settings.per_round = tv_splits[i].per_round;
        timed_fit split;
        if (fit_split(&self, name, settings, &whole, tv_splits[i].parts, TRIAL_ONCE, &split)) {
            rig_row(&self.on, name, REPORT_OURS, scale * split.seconds, &iteration_time);
            rig_row(&self.on, name, UNSPLIT, scale * whole.seconds, &iteration_time);
            trial_split_rows(&self, name, &split);
            if (!settings.per_round)
                trial_row(&self, name, "per_round", REPORT_OURS, split.result.per_round,
                          &trial_count);
        }
        fit_result_free(&split.result);
    }
    fit_result_free(&whole.result);
    trial_close(&self);
}
