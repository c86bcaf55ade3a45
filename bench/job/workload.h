/* A job of one round that runs the churn kernel, with its arrays and the check of its results. */
#ifndef VRAMP_BENCH_JOB_WORKLOAD_H
#define VRAMP_BENCH_JOB_WORKLOAD_H

#include "rig.h"

typedef struct workload {
    /* Set by the case. With `in` and `out` the same, they are one state array. */
    uint32_t *in, *out; /* NULL: ordinary memory, which the workload owns */
    size_t positions;   /* for a line, or else... */
    size_t side;        /* ...for a cube */
    bool ball;          /* masks the cube with a ball, and packs the segments */
    size_t halo;        /* of a cube */
    size_t channels;    /* of `in`; 0: 1 */
    size_t period;      /* the elements after which `in` repeats, a power of two; 0: none */
    size_t fixed_bytes, item_bytes; /* of scratch, which the callback takes from the pool */
    uint32_t steps;

    /* Set by workload_open. */
    rig *on;
    size_t items;
    uint8_t *mask;
    uint32_t *owned;
    vramp_array arrays[2];
    vramp_job_options options;
} workload;

/* Fills the input and touches the output. The workload must not move afterwards. */
void workload_open(workload *self, rig *on, size_t limit_bytes);
void workload_close(workload *self);

/* Launches the kernel on the legacy stream, for a peer. */
void workload_launch(const workload *self, uint32_t *out, const uint32_t *in, size_t items);

/* Sets `steps` so that the kernel alone takes about this long for all items. */
void workload_calibrate(workload *self, double seconds);

/* Checks every output, and adds a step so that these results cannot pass for the next ones. */
void workload_verify(workload *self);

/* Runs the rig's job and verifies it. Returns the seconds of the run alone. */
double workload_run(workload *self);

#endif
