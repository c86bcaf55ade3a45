/* A 0.5 mm brain with 32 echoes, under a limit. The resident set is the whole process's peak, so it
 * includes the input, the maps, the driver, and making the phantom. */
#include <sys/resource.h>

#include "cases.h"
#include "trial.h"

#define LIMIT (2 * GIB)
#define RESIDENT_TARGET 2.0 /* times the packed input */

static const trial_phantom half_mm = {
    "mwi", {394, 466, 378}, .device_bytes = LIMIT, .host_bytes = 6 * GIB, .with_truth = true};

static const report_unit map_units = {"map units", 4, false};

static double peak_resident_mebibytes(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (double)usage.ru_maxrss / 1024 : NAN;
}

void case_large(bench *run)
{
    if (!run->chosen) {
        report_skip(run->report, "large", REPORT_OURS, "runs only with --case large");
        return;
    }
    trial self;
    if (!trial_open(&self, run, "large", &half_mm))
        return;
    const size_t input_bytes = self.input.voxels * self.input.count * sizeof(float);
    const double input = (double)input_bytes / MIB, before = peak_resident_mebibytes();
    fit_settings settings = fit_defaults(self.model, FIT_ADAM, run->quick ? 20 : 0);
    settings.limit_bytes = run->quick ? input_bytes : LIMIT;
    timed_fit fit;
    if (trial_fit(&self, "large", &settings, TRIAL_ONCE, &fit)) {
        const rig *on = &self.on;
        rig_row(on, "large", REPORT_OURS, fit.seconds, &trial_seconds);
        rig_row(on, "large/iterations", REPORT_OURS, fit.result.iterations, &trial_count);
        trial_split_rows(&self, "large", &fit);
        rig_row(on, "large/resident", REPORT_OURS, peak_resident_mebibytes(), &trial_mebibytes);
        rig_row(on, "large/resident", "before the fit", before, &trial_mebibytes);
        rig_row(on, "large/resident", "packed input", input, &trial_mebibytes);
        rig_row(on, "large/resident", REPORT_TARGET, RESIDENT_TARGET * input, &trial_mebibytes);
        rig_row(on, "large/rms_error", REPORT_OURS,
                trial_rms_difference(fit.result.maps[0].values, self.truth, self.input.voxels),
                &map_units);
    }
    fit_result_free(&fit.result);
    trial_close(&self);
}
