/* What voxfit and a compiled model pass each other. Models do not use it, and it may change with
 * VOXFIT_ABI: they are then compiled again.
 *
 * The solvers work on *coordinates*: the logarithm of an amplitude, and for any other parameter its
 * value over the width of its usual range. Arrays are indexed [row * items + item]. */
#ifndef VOXFIT_SOLVE_WORK_H
#define VOXFIT_SOLVE_WORK_H

#include <voxfit/model.h>

#define VOXFIT_ABI 1

/* The model at `count` points. `scratch` has scratch_floats(count) floats. */
typedef void (*voxfit_simulate_fn)(const float *p, const voxfit_point *points, int count, float b1,
                                   float *scratch, float *signal);

typedef struct voxfit_work voxfit_work;

typedef struct voxfit_model {
    int abi;
    const char *name, *about;
    unsigned needs;
    const voxfit_parameter *parameters;
    int parameter_count;
    struct {
        const char *te, *tr, *flip, *values;
    } protocol;
    size_t (*scratch_floats)(int count);
    voxfit_simulate_fn simulate;
} voxfit_model;

#endif
