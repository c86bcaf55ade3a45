#include "rig.h"

#include <stdio.h>

#include "output.h"

static const kernel_set *kernels_for(const bench *run)
{
    if (run->info.backend == VRAMP_BACKEND_HOST)
        return &kernels_host;
#ifdef BENCH_CUDA_PEERS
    return &kernels_cuda;
#else
    return NULL;
#endif
}

/* A `host` device's default size is half of it, and heeds a container's limit. */
size_t rig_available_ram(void)
{
    const vramp_device_options options = {.struct_size = sizeof options, .name = "host"};
    vramp_device_info info = {.struct_size = sizeof info};
    vramp_device *host;
    if (vramp_device_open(&options, &host) == VRAMP_OK)
        vramp_device_query(host, &info);
    vramp_device_close(host);
    return 2 * info.total_bytes;
}

static bool can_run(const rig *self, rig_needs needs)
{
    bench *run = self->run;
    const size_t ram = rig_available_ram();
    char short_of_ram[128];
    snprintf(short_of_ram, sizeof short_of_ram, "needs %s of RAM, and %s is available",
             vramp_size_format(needs.host_bytes).text, vramp_size_format(ram).text);

    const char *reason;
    if (!self->kernels)
        reason = "this program was built without a CUDA toolkit";
    else if (needs.gpu && run->info.backend == VRAMP_BACKEND_HOST && !run->quick)
        reason = "needs a GPU";
    else if (needs.host_bytes > ram)
        reason = short_of_ram;
    else
        return bench_has_room(run, self->case_name, REPORT_OURS, needs.device_bytes);
    report_skip(run->report, self->case_name, REPORT_OURS, reason);
    return false;
}

bool rig_open(rig *self, bench *run, const char *case_name, rig_needs needs)
{
    *self = (rig){.run = run, .case_name = case_name, .kernels = kernels_for(run)};
    return can_run(self, needs) &&
           rig_check(self, self->kernels->select_device(run->info.ordinal), "cudaSetDevice");
}

void rig_close(rig *self)
{
    rig_check(self, vramp_pool_destroy(self->device_pool), "vramp_pool_destroy");
    rig_check(self, vramp_pool_destroy(self->pinned_pool), "vramp_pool_destroy");
}

void rig_fail(rig *self, const char *what, const char *why)
{
    if (self->failed)
        return;
    self->failed = true;
    char reason[512];
    snprintf(reason, sizeof reason, "%s: %s", what, why);
    report_failure(self->run->report, self->case_name, REPORT_OURS, reason);
}

bool rig_check(rig *self, vramp_status status, const char *what)
{
    if (status != VRAMP_OK)
        rig_fail(self, what, vramp_error_message());
    return !self->failed;
}

void rig_row(const rig *self, const char *name, const char *subject, double value,
             const report_unit *unit)
{
    if (!self->failed)
        report_row(self->run->report, name, subject, value, unit);
}

static bool have_pool(rig *self, vramp_pool **pool, uint64_t flags)
{
    const vramp_pool_options options = {.struct_size = sizeof options, .flags = flags};
    if (!self->failed && !*pool)
        rig_check(self, vramp_pool_create(self->run->device, &options, pool), "vramp_pool_create");
    return !self->failed;
}

static void *take_block(rig *self, vramp_pool **pool, uint64_t flags, size_t bytes)
{
    void *block = NULL;
    if (have_pool(self, pool, flags))
        rig_check(self, vramp_pool_alloc(*pool, bytes, &block), "vramp_pool_alloc");
    return block;
}

void *rig_device_memory(rig *self, size_t bytes)
{
    return take_block(self, &self->device_pool, 0, bytes);
}

void *rig_pinned_memory(rig *self, size_t bytes)
{
    return take_block(self, &self->pinned_pool, VRAMP_POOL_PINNED, bytes);
}

double rig_idle_time(rig *self)
{
    rig_check(self, vramp_device_synchronize(self->run->device), "vramp_device_synchronize");
    return clock_seconds();
}

double rig_create_job(rig *self, const vramp_job_options *options)
{
    const job_input *input = self->run->input;
    vramp_job_options tuned = *options;
    tuned.struct_size = sizeof tuned;
    tuned.threads = input->threads;
    tuned.staging_bytes = input->staging_bytes;
    if (!have_pool(self, &self->job_pool, 0))
        return 0;
    const double start = clock_seconds();
    rig_check(self, vramp_job_create(self->job_pool, &tuned, &self->job), "vramp_job_create");
    return clock_seconds() - start;
}

static double time_step(rig *self, vramp_status (*step)(vramp_job *), const char *name)
{
    const double start = clock_seconds();
    if (!self->failed)
        rig_check(self, step(self->job), name);
    return clock_seconds() - start;
}

double rig_plan_job(rig *self)
{
    return time_step(self, vramp_job_plan, "vramp_job_plan");
}

double rig_run_job(rig *self)
{
    return time_step(self, vramp_job_run, "vramp_job_run");
}

double rig_destroy_job(rig *self)
{
    const double start = clock_seconds();
    rig_check(self, vramp_job_destroy(self->job), "vramp_job_destroy");
    const double seconds = clock_seconds() - start;
    rig_check(self, vramp_pool_destroy(self->job_pool), "vramp_pool_destroy");
    self->job = NULL;
    self->job_pool = NULL;
    return seconds;
}

void rig_note_job(rig *self, const char *name)
{
    vramp_job_report job = {.struct_size = sizeof job};
    if (self->failed || !rig_check(self, vramp_job_query(self->job, &job), "vramp_job_query"))
        return;
    cli_note("%s: %zu segments, %zu resident, %zu retries, %s staging; seconds: probe %.3f, "
             "plan %.3f, run %.3f (gather %.3f, in %.3f, compute %.3f, out %.3f, scatter %.3f)",
             name, job.segments, job.resident_segments, job.retries,
             vramp_size_format(job.staging_bytes).text, job.probe_seconds, job.plan_seconds,
             job.run_seconds, job.gather_seconds, job.copy_in_seconds, job.compute_seconds,
             job.copy_out_seconds, job.scatter_seconds);
}
