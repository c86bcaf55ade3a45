/* The two kernels that jobs and their peers both run, on a GPU or on `host`. */
#ifndef VRAMP_BENCH_JOB_KERNELS_H
#define VRAMP_BENCH_JOB_KERNELS_H

#include <vramp/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Adds up each item's channels and takes that many steps of a congruential generator. It costs as
 * much as one likes, yet the CPU can check every result by jumping over the steps. */
typedef struct churn_task {
    uint32_t *out;
    const uint32_t *in;
    size_t items, channels;
    uint32_t steps;
    uint32_t multiplier; /* not a constant, or the compiler could jump too */
} churn_task;

enum {
    STENCIL_NEIGHBOURS = 6
};

/* The mean of each item and its neighbours. */
typedef struct stencil_task {
    float *out;
    const float *in;
    float *terms;              /* optional: gets a copy of `out` */
    size_t extent[3];          /* if dense; each under 65,536 */
    const int32_t *neighbours; /* if packed; this and the next two are as in a segment */
    size_t items, core_items;
} stencil_task;

/* A GPU queues a kernel on `stream`, where NULL is the legacy stream; `host` runs it at once. */
typedef struct kernel_set {
    /* Call it first. */
    vramp_status (*select_device)(int ordinal);
    /* cudaMemcpy */
    vramp_status (*copy)(void *to, const void *from, size_t bytes);
    vramp_status (*churn)(const churn_task *task, void *stream);
    vramp_status (*stencil)(const stencil_task *task, void *stream);
} kernel_set;

extern const kernel_set kernels_host;
extern const kernel_set kernels_cuda;

#ifdef __cplusplus
}
#endif
#endif
