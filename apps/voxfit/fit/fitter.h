/* What the solvers share: a fit as a vramp job, and passes on either kind of device. */
#ifndef VOXFIT_FIT_FITTER_H
#define VOXFIT_FIT_FITTER_H

#include "fit/fit.h"

typedef struct fitter fitter;

/* A solver's work on a segment. `work` has all that solvers share, and `memory` is its own. */
typedef vramp_status (*solve_fn)(fitter *self, const vramp_segment *segment, voxfit_work *work,
                                 void *memory);

/* The host waits for the device once in each stretch of work, to show progress and to notice an
 * interrupt. Work is counted in iterations of one voxel. */
typedef struct pace {
    double stretch, queued;
    double since; /* when the first of what is queued was */
    double done;  /* in the segments' cores, queued work included */
} pace;

struct fitter {
    vramp_pool *pool;
    bool on_gpu;
    const scan *input;
    const fit_settings *settings;
    const fit_watcher *watcher;
    fit_result *result;
    size_t parameters;
    voxfit_work work;
    voxfit_schedule schedule;
    float corrections[VOXFIT_CORRECTIONS];
    pace pace;

    solve_fn solve;
    void *solver;      /* its own state */
    size_t item_bytes; /* of its memory */
    size_t solver_arrays;
};

/* A few more bytes for the solver, which come with its `memory` and are for no item. */
void *fitter_head(void *memory);

/* A solver's array, in rows, with the masked voxels alone on the host. */
vramp_array fitter_rows(vramp_role role, void *data, size_t rows, const char *name);
vramp_array fitter_whole(const void *data, size_t bytes, const char *name);

/* Creates and plans a job, from options with the domain and the solver's arrays, which keep their
 * indexes. On failure there is no job. */
vramp_status fitter_plan(fitter *self, vramp_job_options options, vramp_job **out);

/* The same for total variation: it chooses the halo, and makes that the result's `per_round`. */
vramp_status fitter_plan_halo(fitter *self, vramp_job_options options, vramp_job **out);

/* Runs the job, puts its report in the result, and destroys it. */
vramp_status fitter_run(fitter *self, vramp_job *job);

/* Points both `from` and `to` at rows of coordinates. */
void fitter_aim(const fitter *self, voxfit_work *work, float *rows);

/* Queues one pass. */
vramp_status pass_run(fitter *self, const vramp_segment *segment, voxfit_pass pass,
                      const voxfit_work *work);

/* Queues the iterations from `first` up to `end`, in as many passes as the pace needs. */
vramp_status pass_iterate(fitter *self, const vramp_segment *segment, voxfit_pass pass,
                          voxfit_work *work, uint32_t first, uint32_t end);

pace pace_begin(bool on_gpu, size_t points);

/* The solvers. Each fills the result, whose maps are rows of one block. */
vramp_status solve_adam(fitter *self);
vramp_status solve_smooth(fitter *self);
vramp_status solve_mcmc(fitter *self);

#endif
