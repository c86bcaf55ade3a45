/* The share of a long, compute-bound job that goes to creating, probing and planning it. The domain
 * is masked and has a halo, so that partitioning is real work, and probes run the whole kernel. */
#include "workload.h"

enum {
    JOB_SECONDS = 10,
    TARGET_PERCENT = 2
};

static const report_unit seconds = {"s", 3, false};
static const report_unit percent = {"%", 2, false};

void case_planning(bench *run)
{
    const size_t limit_bytes = run->quick ? 2 * MIB : 256 * MIB;
    rig on;
    if (!rig_open(&on, run, "planning", (rig_needs){.device_bytes = 2 * limit_bytes, .gpu = true}))
        return;
    workload work = {.side = run->quick ? 48 : 384, .ball = true, .halo = 1};
    workload_open(&work, &on, limit_bytes);
    workload_calibrate(&work, run->quick ? 0.02 : JOB_SECONDS);

    /* Only the last of these jobs is run. */
    double plans[REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        rig_destroy_job(&on);
        plans[i] = rig_create_job(&on, &work.options);
        plans[i] += rig_plan_job(&on);
    }
    rig_note_job(&on, "planning");
    const double planning = measure_median(plans, REPEATS);
    const double whole = planning + workload_run(&work);
    rig_note_job(&on, "planning");

    rig_row(&on, "planning", "before the run", planning, &seconds);
    rig_row(&on, "planning", "whole job", whole, &seconds);
    rig_row(&on, "planning/share", REPORT_OURS, 100 * planning / whole, &percent);
    rig_row(&on, "planning/share", REPORT_TARGET, TARGET_PERCENT, &percent);
    rig_destroy_job(&on);
    workload_close(&work);
    rig_close(&on);
}
