/* The speed of one pass over an input and an output, which together are 8 times the limit. A rate
 * counts the bytes of one of them, so it is also the rate each way over the link.
 *
 * A job is timed twice: at *first* use, from creating it to destroying it, and run *again*. A peer
 * gets its device memory beforehand. */
#include <stdio.h>

#include "workload.h"

enum {
    LIMITS_OF_DATA = 8,
    COMPUTE_OVER_COPY = 4
};

/* Each times the peer's speed. */
#define COMPUTE_TARGET 0.90
#define COPY_TARGET 3.0
#define PINNED_TARGET 0.85

static const report_unit gigabytes_a_second = {"GB/s", 2, true};
static const report_unit times = {"x", 2, false};

typedef struct pass {
    rig on;
    workload work;
    size_t bytes; /* of each array */
    size_t limit_bytes;
    uint32_t *device_in, *device_out; /* the peer's */
    size_t device_bytes;              /* of each of those */
} pass;

typedef struct job_times {
    double first, again;
} job_times;

typedef enum pass_kind {
    COMPUTE,
    COPY,
    PINNED
} pass_kind;

static bool pass_open(pass *self, bench *run, const char *name, pass_kind kind)
{
    const size_t full_bytes = kind == COMPUTE ? 2 * GIB : 4 * GIB;
    *self = (pass){.bytes = run->quick ? MIB / 4 : full_bytes};
    self->limit_bytes = 2 * self->bytes / LIMITS_OF_DATA;
    self->device_bytes = kind == COMPUTE ? self->bytes : self->limit_bytes / 2;
    /* A pinned pool takes at most half of the RAM. */
    const rig_needs needs = {.device_bytes = 2 * (self->device_bytes + self->limit_bytes),
                             .host_bytes = (kind == PINNED ? 4 : 2) * self->bytes,
                             .gpu = true};
    if (!rig_open(&self->on, run, name, needs))
        return false;

    self->device_in = rig_device_memory(&self->on, self->device_bytes);
    self->device_out = rig_device_memory(&self->on, self->device_bytes);
    self->work = (workload){.positions = self->bytes / sizeof(uint32_t), .steps = 1};
    if (kind == PINNED) {
        self->work.in = rig_pinned_memory(&self->on, self->bytes);
        self->work.out = rig_pinned_memory(&self->on, self->bytes);
    }
    workload_open(&self->work, &self->on, self->limit_bytes);
    return true;
}

static void pass_close(pass *self)
{
    workload_close(&self->work);
    rig_close(&self->on);
}

/* ---- Ours ---- */

static job_times time_job(pass *self)
{
    double first[REPEATS];
    double again[REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        first[i] = rig_create_job(&self->on, &self->work.options);
        first[i] += workload_run(&self->work);
        if (i + 1 == REPEATS)
            rig_note_job(&self->on, "first");
        again[i] = workload_run(&self->work);
        if (i + 1 == REPEATS)
            rig_note_job(&self->on, "again");
        first[i] += rig_destroy_job(&self->on);
    }
    return (job_times){measure_median(first, REPEATS), measure_median(again, REPEATS)};
}

static void compare_with(pass *self, const char *peer, double peer_seconds, double target)
{
    const job_times ours = time_job(self);
    const double gigabytes = (double)self->bytes / 1e9;
    for (int again = 0; again <= 1; again++) {
        char name[32];
        snprintf(name, sizeof name, "%s/%s", self->on.case_name, again ? "again" : "first");
        rig_row(&self->on, name, REPORT_OURS, gigabytes / (again ? ours.again : ours.first),
                &gigabytes_a_second);
        rig_row(&self->on, name, peer, gigabytes / peer_seconds, &gigabytes_a_second);
        rig_row(&self->on, name, REPORT_TARGET, target * gigabytes / peer_seconds,
                &gigabytes_a_second);
    }
}

/* ---- The peers ---- */

static double time_peer(pass *self, void (*peer)(pass *self))
{
    double seconds[REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        const double start = rig_idle_time(&self->on);
        if (!self->on.failed)
            peer(self);
        seconds[i] = rig_idle_time(&self->on) - start;
    }
    return measure_median(seconds, REPEATS);
}

static void copy(pass *self, uint32_t *to, const uint32_t *from)
{
    if (!self->on.failed)
        rig_check(&self->on, self->on.kernels->copy(to, from, self->device_bytes), "cudaMemcpy");
}

static void kernel_alone(pass *self)
{
    workload_launch(&self->work, self->device_out, self->device_in,
                    self->device_bytes / sizeof(uint32_t));
}

static void plain_loop(pass *self)
{
    for (size_t at = 0; at < self->work.items; at += self->device_bytes / sizeof(uint32_t)) {
        copy(self, self->device_in, self->work.in + at);
        kernel_alone(self);
        copy(self, self->work.out + at, self->device_out);
    }
}

/* Closing a stream does not wait, and making one takes microseconds. */
static void both_ways(pass *self)
{
    rig *on = &self->on;
    vramp_stream *in = NULL;
    vramp_stream *out = NULL;
    rig_check(on, vramp_stream_create(on->run->device, &in), "vramp_stream_create");
    rig_check(on, vramp_stream_create(on->run->device, &out), "vramp_stream_create");
    const size_t bytes = self->device_bytes;
    for (size_t at = 0; at < self->work.items && !on->failed; at += bytes / sizeof(uint32_t)) {
        rig_check(on, vramp_stream_copy(in, self->device_in, self->work.in + at, bytes),
                  "vramp_stream_copy");
        rig_check(on, vramp_stream_copy(out, self->work.out + at, self->device_out, bytes),
                  "vramp_stream_copy");
    }
    vramp_stream_close(in);
    vramp_stream_close(out);
}

/* ---- The cases ---- */

void case_compute(bench *run)
{
    pass self;
    if (!pass_open(&self, run, "compute", COMPUTE))
        return;
    /* With so few steps, the job is all copying. */
    const double copying = time_job(&self).again;
    workload_calibrate(&self.work, COMPUTE_OVER_COPY * copying);

    copy(&self, self.device_in, self.work.in);
    const double resident = time_peer(&self, kernel_alone);
    copy(&self, self.work.out, self.device_out);
    workload_verify(&self.work);

    rig_row(&self.on, "compute/over_copy", "kernel", resident / copying, &times);
    compare_with(&self, "all resident", resident, COMPUTE_TARGET);
    pass_close(&self);
}

void case_copy(bench *run)
{
    pass self;
    if (!pass_open(&self, run, "copy", COPY))
        return;
    const double plain = time_peer(&self, plain_loop);
    workload_verify(&self.work);
    compare_with(&self, "plain loop", plain, COPY_TARGET);
    pass_close(&self);
}

void case_pinned(bench *run)
{
    pass self;
    if (!pass_open(&self, run, "pinned", PINNED))
        return;
    compare_with(&self, "two-way link", time_peer(&self, both_ways), PINNED_TARGET);
    pass_close(&self);
}
