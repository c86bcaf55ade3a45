/* The passes, on a CPU. */
#ifndef VOXFIT_SOLVE_HOST_H
#define VOXFIT_SOLVE_HOST_H

#include <voxfit/solve/adam.h>
#include <voxfit/solve/summary.h>

/* The passes in which a voxel needs no other, and one thread does it. */
VOXFIT_FUNCTION void voxfit_alone(voxfit_pass pass, const voxfit_work *work, size_t i, bool held)
{
    voxfit_item item;
    voxfit_open(work, i, held, &item);
    if (pass == VOXFIT_PASS_START)
        voxfit_start(work, &item);
    if (pass == VOXFIT_PASS_FINISH)
        voxfit_finish(work, &item);
    if (pass == VOXFIT_PASS_DESCEND)
        voxfit_descend(work, &item);
    if (pass == VOXFIT_PASS_SHAPE)
        voxfit_shape(work, &item);
    if (pass == VOXFIT_PASS_WALK)
        voxfit_walk(work, &item);
}

static void voxfit_on_host(voxfit_pass pass, const voxfit_work *work, size_t first, size_t end)
{
    voxfit_total total = {0, 0};
    for (size_t i = first; i < end; i++) {
        if (pass == VOXFIT_PASS_SMOOTH || pass == VOXFIT_PASS_MEASURE)
            voxfit_count_loss(work, i, voxfit_smooth(work, i, false), &total);
        else if (pass == VOXFIT_PASS_SUMMARIZE)
            for (int k = 0; k < VOXFIT_P; k++)
                voxfit_summarize(work, i, k, 0);
        else
            voxfit_alone(pass, work, i, false);
    }
    if (pass == VOXFIT_PASS_MEASURE) {
        __atomic_fetch_add(&work->smoothing.total->units, total.units, __ATOMIC_RELAXED);
        __atomic_fetch_add(&work->smoothing.total->fractions, total.fractions, __ATOMIC_RELAXED);
    }
}

static void voxfit_simulate(const float *p, const voxfit_point *points, int count, float b1,
                            float *scratch, float *signal)
{
    voxfit_voxel voxel = {points, count, b1, {0}, scratch, 1};
    float slope[VOXFIT_P];
    for (int i = 0; i < count; i++)
        signal[i] = voxfit_forward(p, &points[i], &voxel, slope);
}

#endif
