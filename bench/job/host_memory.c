/* The host memory that a job of one round takes beyond the user's arrays: the peak growth of the
 * resident set, for two jobs 8 times apart in size and with the same limit. On `host`, the device's
 * memory counts too. A thread samples it, since not every kernel lets its own record be reset. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "workload.h"

static const report_unit mebibytes = {"MiB", 1, false};
static const report_unit bytes_per_item = {"B/item", 3, false};

typedef struct sampler {
    atomic_bool stop;
    size_t peak_bytes;
} sampler;

static void *sample(void *argument)
{
    sampler *self = argument;
    while (!atomic_load(&self->stop)) {
        size_t bytes;
        if (measure_resident_bytes(&bytes) && bytes > self->peak_bytes)
            self->peak_bytes = bytes;
        measure_sleep(1e-3);
    }
    return NULL;
}

static double growth_in_job(rig *on, workload *work)
{
    size_t before = 0;
    if (!measure_resident_bytes(&before))
        rig_fail(on, "/proc/self/statm", "cannot be read");
    sampler watch = {.peak_bytes = before};
    pthread_t thread;
    const int error = pthread_create(&thread, NULL, sample, &watch);
    if (error) {
        rig_fail(on, "pthread_create", strerror(error));
        return 0;
    }
    rig_create_job(on, &work->options);
    rig_run_job(on);
    atomic_store(&watch.stop, true);
    pthread_join(thread, NULL);

    rig_note_job(on, on->case_name);
    rig_destroy_job(on);
    workload_verify(work);
    return (double)(watch.peak_bytes - before);
}

static void measure_sizes(rig *on, const char *name, bool ball, size_t limit_bytes)
{
    double growth[2];
    double items[2];
    for (size_t large = 0; large <= 1; large++) {
        workload work = {.side = (size_t)(on->run->quick ? 24 : 256) << large,
                         .ball = ball,
                         .halo = 1,
                         .steps = 1};
        workload_open(&work, on, limit_bytes);
        if (!large)
            growth_in_job(on, &work); /* what the driver loads once is not the job's */
        growth[large] = growth_in_job(on, &work);
        items[large] = (double)work.items;
        rig_row(on, name, large ? "8x the job" : "small job", growth[large] / MIB, &mebibytes);
        workload_close(&work);
    }
    char slope[64];
    snprintf(slope, sizeof slope, "%s/slope", name);
    rig_row(on, slope, REPORT_OURS, (growth[1] - growth[0]) / (items[1] - items[0]),
            &bytes_per_item);
}

void case_job_host_memory(bench *run)
{
    const size_t limit_bytes = run->quick ? MIB / 4 : 64 * MIB;
    const rig_needs needs = {.device_bytes = limit_bytes, .host_bytes = run->quick ? 0 : 2 * GIB};
    rig on;
    if (!rig_open(&on, run, "host_memory", needs))
        return;
    measure_sizes(&on, "host_memory_dense", false, limit_bytes);
    measure_sizes(&on, "host_memory_packed", true, limit_bytes);
    rig_close(&on);
}
