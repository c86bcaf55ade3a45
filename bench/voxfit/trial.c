#include "trial.h"

#include <stdlib.h>
#include <string.h>

#include "fit/models.h"
#include "output.h"
#include "phantom/phantom.h"

#define TV_WEIGHT 0.002

/* A pool takes 2 MiB at a time, so a quick run's limits can bind only the job. */
#define LEAST_QUICK_POOL (8 * MIB)

static const size_t quick_shape[3] = {20, 24, 19};

const trial_phantom trial_1mm = {"r2star", PHANTOM_FIELD, .device_bytes = GIB, .host_bytes = GIB};

const report_unit trial_seconds = {"s", 4, false};
const report_unit trial_mebibytes = {"MiB", 1, false};
const report_unit trial_count = {"count", 0, false};

static vramp_status make_phantom(trial *self, const trial_phantom *wanted)
{
    TRY(model_find(wanted->model, &self->model));
    const voxfit_model *model = self->model;
    const protocol_options protocol = {model->protocol.te, model->protocol.tr, model->protocol.flip,
                                       model->protocol.values};
    phantom brain = {.model = model};
    memcpy(brain.shape, self->on.run->quick ? quick_shape : wanted->shape, sizeof brain.shape);
    voxfit_point *points;
    TRY(protocol_invent(&protocol, model->needs, &points, &brain.count));
    brain.points = points;
    float *truth = NULL;
    const vramp_status status =
        phantom_scan(&brain, &self->input, wanted->with_truth ? &truth : NULL);
    free(points);
    if (status == VRAMP_OK && truth) {
        /* The other true maps would count against the fit's resident set. */
        self->truth = measure_calloc(self->input.voxels, sizeof *truth);
        memcpy(self->truth, truth, self->input.voxels * sizeof *truth);
        free(truth);
    }
    return status;
}

bool trial_open(trial *self, bench *run, const char *case_name, const trial_phantom *wanted)
{
    *self = (trial){0};
    const rig_needs needs = {.device_bytes = run->quick ? 0 : wanted->device_bytes,
                             .host_bytes = run->quick ? 0 : wanted->host_bytes,
                             .gpu = true};
    if (!rig_open(&self->on, run, case_name, needs) ||
        !rig_check(&self->on, make_phantom(self, wanted), "the phantom"))
        return false;
    cli_note("%s: %zu voxels, %zu echoes", case_name, self->input.voxels, self->input.count);
    return true;
}

void trial_close(trial *self)
{
    scan_free(&self->input);
    free(self->truth);
    rig_close(&self->on);
}

fit_settings trial_tv_settings(const trial *self, uint32_t iterations)
{
    fit_settings settings = fit_defaults(self->model, FIT_ADAM, iterations);
    settings.tv = TV_WEIGHT;
    settings.tv_axes = 3;
    settings.tolerance = 0;
    return settings;
}

static vramp_status time_fits(const trial *self, vramp_pool *pool, const fit_settings *settings,
                              trial_runs runs, timed_fit *out)
{
    const bench *run = self->on.run;
    const size_t repeats = runs == TRIAL_ONCE ? 0 : run->quick ? 1 : REPEATS;
    double seconds[1 + REPEATS];
    for (size_t i = 0; i <= repeats; i++) {
        if (i > 0)
            fit_result_free(&out->result);
        const double start = clock_seconds();
        TRY(fit_run(pool, &run->info, &self->input, settings, NULL, &out->result));
        seconds[i] = clock_seconds() - start;
    }
    out->first_seconds = seconds[0];
    out->seconds = repeats ? measure_median(seconds + 1, repeats) : seconds[0];

    vramp_pool_stats stats = {.struct_size = sizeof stats};
    TRY(vramp_pool_query(pool, &stats));
    out->live_bytes = stats.peak_live_bytes;
    out->held_bytes = stats.peak_held_bytes;
    return VRAMP_OK;
}

static void note_fit(const char *name, const vramp_job_report *job)
{
    cli_note("%s: %zu segments, %zu resident, %zu rounds; seconds: plan %.3f, run %.3f, "
             "compute %.3f",
             name, job->segments, job->resident_segments, job->rounds,
             job->probe_seconds + job->plan_seconds, job->run_seconds, job->compute_seconds);
}

bool trial_fit(trial *self, const char *name, const fit_settings *settings, trial_runs runs,
               timed_fit *out)
{
    bench *run = self->on.run;
    *out = (timed_fit){.limit_bytes = settings->limit_bytes};
    vramp_pool_options options = {.struct_size = sizeof options};
    if (!run->quick || settings->limit_bytes >= LEAST_QUICK_POOL)
        options.limit_bytes = settings->limit_bytes;
    vramp_pool *pool;
    if (self->on.failed ||
        !rig_check(&self->on, vramp_pool_create(run->device, &options, &pool), "vramp_pool_create"))
        return false;

    const vramp_status status = time_fits(self, pool, settings, runs, out);
    /* A halo as wide as the round that was asked for may leave no room for a core. */
    if (status == VRAMP_ERROR_OVER_LIMIT && settings->per_round)
        report_skip(run->report, name, REPORT_OURS, vramp_error_message());
    else if (rig_check(&self->on, status, name))
        note_fit(name, &out->result.report);
    return rig_check(&self->on, vramp_pool_destroy(pool), "vramp_pool_destroy") &&
           status == VRAMP_OK;
}

void trial_row(const trial *self, const char *name, const char *detail, const char *subject,
               double value, const report_unit *unit)
{
    char joined[64];
    snprintf(joined, sizeof joined, "%s/%s", name, detail);
    rig_row(&self->on, joined, subject, value, unit);
}

void trial_split_rows(const trial *self, const char *name, const timed_fit *fit)
{
    trial_row(self, name, "segments", REPORT_OURS, (double)fit->result.report.segments,
              &trial_count);
    trial_row(self, name, "live", REPORT_OURS, (double)fit->live_bytes / MIB, &trial_mebibytes);
    trial_row(self, name, "held", REPORT_OURS, (double)fit->held_bytes / MIB, &trial_mebibytes);
    trial_row(self, name, "held", "limit", (double)fit->limit_bytes / MIB, &trial_mebibytes);
}

double trial_rms_difference(const float *a, const float *b, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
    return sqrt(squares / (double)count);
}
