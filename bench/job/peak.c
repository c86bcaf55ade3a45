/* The peak of live bytes that a plan predicts, against a peak scope of our own around the run. */
#include <math.h>
#include <stdio.h>

#include "workload.h"

enum {
    ITEM_BYTES = 24,
    TARGET_PERCENT = 1
};

static const report_unit mebibytes = {"MiB", 3, false};
static const report_unit percent = {"%", 3, false};

static size_t predicted_peak(rig *on)
{
    vramp_job_device_report plan = {.struct_size = sizeof plan};
    rig_plan_job(on);
    if (!on->failed)
        rig_check(on, vramp_job_query_device(on->job, 0, &plan), "vramp_job_query_device");
    return plan.predicted_peak_bytes;
}

/* The pool is fresh, so all that is live in it is the job's. */
static size_t true_peak(rig *on, workload *work)
{
    vramp_peak_report seen = {.struct_size = sizeof seen};
    vramp_peak *scope = NULL;
    if (!on->failed && rig_check(on, vramp_peak_begin(on->job_pool, &scope), "vramp_peak_begin")) {
        workload_run(work);
        rig_check(on, vramp_peak_query(scope, &seen), "vramp_peak_query");
    }
    vramp_peak_end(scope);
    return seen.peak_live_bytes;
}

static void measure_peak(rig *on, size_t limit_bytes, size_t halo)
{
    workload work = {.side = on->run->quick ? 56 : 256,
                     .halo = halo,
                     .fixed_bytes = limit_bytes / 16,
                     .item_bytes = ITEM_BYTES,
                     .steps = 1};
    workload_open(&work, on, limit_bytes);
    rig_create_job(on, &work.options);
    const double predicted = (double)predicted_peak(on);
    const double seen = (double)true_peak(on, &work);

    char name[64];
    snprintf(name, sizeof name, "peak_%zuMiB_halo%zu", limit_bytes / MIB, halo);
    rig_note_job(on, name);
    rig_row(on, name, "predicted", predicted / MIB, &mebibytes);
    rig_row(on, name, "true", seen / MIB, &mebibytes);
    snprintf(name, sizeof name, "peak_%zuMiB_halo%zu/error", limit_bytes / MIB, halo);
    rig_row(on, name, REPORT_OURS, 100 * fabs(predicted - seen) / seen, &percent);
    rig_row(on, name, REPORT_TARGET, TARGET_PERCENT, &percent);
    rig_destroy_job(on);
    workload_close(&work);
}

void case_peak(bench *run)
{
    const size_t least = run->quick ? 4 * MIB : 16 * MIB;
    const size_t most = run->quick ? least : 256 * MIB;
    rig on;
    if (!rig_open(&on, run, "peak", (rig_needs){.device_bytes = most}))
        return;
    for (size_t limit_bytes = least; limit_bytes <= most; limit_bytes *= 4)
        for (size_t halo = 0; halo <= 1; halo++)
            measure_peak(&on, limit_bytes, halo);
    rig_close(&on);
}
