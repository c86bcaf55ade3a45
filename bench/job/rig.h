/* What a case works with: the kernels, memory that lasts until it ends, and one job at a time.
 *
 * The first failure is reported and sticks. After it, jobs do nothing and rows are dropped, so a
 * case need check only before it touches memory. */
#ifndef VRAMP_BENCH_JOB_RIG_H
#define VRAMP_BENCH_JOB_RIG_H

#include <vramp/job.h>

#include "../measure.h"
#include "cases.h"
#include "kernels.h"

typedef struct rig {
    bench *run;
    const char *case_name;
    const kernel_set *kernels;
    bool failed;
    vramp_pool *device_pool, *pinned_pool; /* the case's own memory */
    vramp_pool *job_pool;
    vramp_job *job;
} rig;

typedef struct rig_needs {
    size_t device_bytes, host_bytes;
    bool gpu; /* its figures mean nothing on `host`, where it runs only as a --quick check */
} rig_needs;

/* If it returns false, the case was reported as skipped or failed and there is nothing to close. */
bool rig_open(rig *self, bench *run, const char *case_name, rig_needs needs);
void rig_close(rig *self);

void rig_fail(rig *self, const char *what, const char *why);

/* Returns whether all is still well. */
bool rig_check(rig *self, vramp_status status, const char *what);

void rig_row(const rig *self, const char *name, const char *subject, double value,
             const report_unit *unit);

/* The RAM that this process could still take. */
size_t rig_available_ram(void);

/* NULL after a failure. */
void *rig_device_memory(rig *self, size_t bytes);
void *rig_pinned_memory(rig *self, size_t bytes);

/* The clock, once the device is idle. */
double rig_idle_time(rig *self);

/* Each returns the seconds that it took, less those for the job's fresh pool. */
double rig_create_job(rig *self, const vramp_job_options *options);
double rig_plan_job(rig *self);
double rig_run_job(rig *self);
double rig_destroy_job(rig *self);

/* Says on standard error how the job was split, and where its time went. */
void rig_note_job(rig *self, const char *name);

#endif
