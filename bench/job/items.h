/* What each kernel does for one item, written once for the CPU and the GPU. */
#ifndef VRAMP_BENCH_JOB_ITEMS_H
#define VRAMP_BENCH_JOB_ITEMS_H

#include "kernels.h"

#ifdef __CUDACC__
#define ITEM_FUNCTION static inline __device__
#else
#define ITEM_FUNCTION static inline
#endif

ITEM_FUNCTION void churn_item(const churn_task *task, size_t item)
{
    uint32_t value = 0;
    for (size_t channel = 0; channel < task->channels; channel++)
        value += task->in[item * task->channels + channel];
    for (uint32_t step = 0; step < task->steps; step++)
        value = value * task->multiplier + 1;
    task->out[item] = value;
}

/* The product comes last, so no compiler can fuse it and change the bits. */
ITEM_FUNCTION void store_mean(const stencil_task *task, size_t item, float total)
{
    const float mean = total * (1.0F / (STENCIL_NEIGHBOURS + 1));
    task->out[item] = mean;
    if (task->terms)
        task->terms[item] = mean;
}

/* Both forms add in the same order, and take an item for its own missing neighbour. */
ITEM_FUNCTION void stencil_dense_item(const stencil_task *task, size_t z, size_t y, size_t x)
{
    const size_t row = task->extent[2];
    const size_t slice = task->extent[1] * row;
    const size_t item = z * slice + y * row + x;
    float total = task->in[item];
    total += task->in[z > 0 ? item - slice : item];
    total += task->in[z + 1 < task->extent[0] ? item + slice : item];
    total += task->in[y > 0 ? item - row : item];
    total += task->in[y + 1 < task->extent[1] ? item + row : item];
    total += task->in[x > 0 ? item - 1 : item];
    total += task->in[x + 1 < row ? item + 1 : item];
    store_mean(task, item, total);
}

ITEM_FUNCTION void stencil_packed_item(const stencil_task *task, size_t item)
{
    float total = task->in[item];
    for (size_t n = 0; n < STENCIL_NEIGHBOURS; n++) {
        const int32_t neighbour = task->neighbours[n * task->items + item];
        total += task->in[neighbour < 0 ? item : (size_t)neighbour];
    }
    store_mean(task, item, total);
}

#endif
