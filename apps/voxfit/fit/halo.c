/* The halo of a split fit with total variation, which is also its iterations in a round. A deeper
 * one makes for fewer rounds, but more and smaller cores. So several are planned, and compared. */
#include "base/interrupt.h"
#include "fit/fitter.h"
#include "fit/split.h"

/* Past so many times the voxels, a deeper halo does not pay. */
#define MOST_GROWTH 3

/* The job's axes are z, y and x. */
#define X_AXIS 2

typedef struct candidate {
    uint32_t halo;
    vramp_job *job;
    double growth; /* of the voxels, by the halos */
    double cost;   /* from one check to the next, in iterations of one voxel */
} candidate;

/* The factors are rough measurements, with r2star. Short lines take twice as long to gather. */
static void estimate(const fitter *self, bool cuts_lines, candidate *plan)
{
    vramp_job_report report = {.struct_size = sizeof report};
    vramp_job_query(plan->job, &report);
    double items = (double)report.planned_items, segments = (double)report.planned_segments;
    double moved = items - (double)report.items * (double)report.resident_segments / segments;
    moved *= cuts_lines ? 2 : 1;
    double round = self->on_gpu ? 400 * moved + 2e7 * segments : moved / 2 + 5e3 * segments;
    plan->growth = items / (double)report.items;
    plan->cost = items * VOXFIT_CHECK_EVERY + round * ceil(1.0 * VOXFIT_CHECK_EVERY / plan->halo);
}

static void set_halo(const fitter *self, vramp_job_options *options, uint32_t halo)
{
    for (int axis = 0; axis < self->settings->tv_axes; axis++)
        options->halo[X_AXIS - axis] = halo;
}

/* Returns the status of the last that was tried. */
static vramp_status try_halos(fitter *self, vramp_job_options options, bool cuts_lines,
                              candidate *best)
{
    static const uint32_t choices[] = {1, 2, 4, 5, 7, 10, VOXFIT_CHECK_EVERY};
    uint32_t given = self->settings->per_round;
    double least = INFINITY;
    options.uncut_axes = cuts_lines ? 0 : 1U << X_AXIS;
    for (size_t i = 0; i < (given ? 1 : COUNT_OF(choices)); i++) {
        candidate plan = {.halo = given ? given : choices[i]};
        set_halo(self, &options, plan.halo);
        TRY(interrupt_check());
        TRY(fitter_plan(self, options, &plan.job));
        estimate(self, cuts_lines, &plan);
        vramp_job_destroy(plan.cost < best->cost ? best->job : plan.job);
        *best = plan.cost < best->cost ? plan : *best;
        least = fmin(least, plan.cost);
        if (plan.cost > 1.2 * least || plan.growth > MOST_GROWTH)
            break;
    }
    return VRAMP_OK;
}

vramp_status fitter_plan_halo(fitter *self, vramp_job_options options, vramp_job **out)
{
    candidate best = {.growth = INFINITY, .cost = INFINITY};
    vramp_status status = VRAMP_OK;
    /* With --max-voxels, the split is the one that `voxfit plan` shows. */
    if (!self->settings->max_voxels)
        status = try_halos(self, options, false, &best);
    if (best.growth > MOST_GROWTH)
        status = try_halos(self, options, true, &best);
    self->result->per_round = best.halo;
    *out = best.job;
    if (best.job)
        return VRAMP_OK;
    options.max_items = self->settings->max_voxels;
    set_halo(self, &options, self->settings->per_round ? self->settings->per_round : 1);
    return status == VRAMP_ERROR_ARGUMENT && options.max_items ? split_refuse_cap(&options)
                                                               : status;
}
