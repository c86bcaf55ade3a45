/* Adam without total variation: a segment goes to the device once, for all its iterations. */
#include "fit/fitter.h"
#include "fit/split.h"

enum {
    MAPS,
    SUMS,
    ITERATIONS
};

enum {
    LOSS,
    RUNNING,
    SUM_COUNT
};

static vramp_status descend(fitter *self, const vramp_segment *segment, voxfit_work *work,
                            void *memory)
{
    float *sums = segment->arrays[SUMS];
    fitter_aim(self, work, segment->arrays[MAPS]);
    work->descent.memory = memory;
    work->descent.loss = sums + LOSS * work->items;
    work->descent.running = sums + RUNNING * work->items;
    work->descent.iterations = segment->arrays[ITERATIONS];
    TRY(pass_run(self, segment, VOXFIT_PASS_START, work));
    TRY(pass_iterate(self, segment, VOXFIT_PASS_DESCEND, work, 0, self->settings->iterations));
    return pass_run(self, segment, VOXFIT_PASS_FINISH, work);
}

vramp_status solve_adam(fitter *self)
{
    fit_result *result = self->result;
    double sums[SUM_COUNT], iterations;
    const vramp_array arrays[] = {
        [MAPS] = fitter_rows(VRAMP_OUTPUT, result->maps->values, self->parameters, "maps"),
        [SUMS] = fitter_rows(VRAMP_SUM, sums, SUM_COUNT, "loss"),
        [ITERATIONS] = fitter_rows(VRAMP_MAX, &iterations, 1, "iterations"),
    };
    vramp_job_options options = split_domain(&self->input->grid, self->input->mask);
    options.flags |= VRAMP_JOB_NO_POSITIONS;
    options.arrays = arrays;
    options.array_count = COUNT_OF(arrays);
    self->solve = descend;
    self->item_bytes = VOXFIT_DESCENT_ROWS(self->parameters) * sizeof(float);
    vramp_job *job;
    TRY(fitter_plan(self, options, &job));
    TRY(fitter_run(self, job));
    result->iterations = (uint32_t)iterations;
    result->unconverged = (size_t)sums[RUNNING];
    result->loss = sums[LOSS] / (double)self->input->voxels;
    return VRAMP_OK;
}
