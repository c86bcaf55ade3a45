/* Fitting a model to a scan in memory, on a device. */
#ifndef VOXFIT_FIT_FIT_H
#define VOXFIT_FIT_FIT_H

#include "files/results.h"

#include <voxfit/solve/work.h>

/* A float counts them exactly. */
#define FIT_MOST_ITERATIONS 10000000

typedef enum fit_solver {
    FIT_ADAM,
    FIT_MCMC
} fit_solver;

typedef struct fit_settings {
    const voxfit_model *model;
    voxfit_parameter parameters[VOXFIT_MOST_PARAMETERS]; /* the model's, with the user's bounds */
    fit_solver solver;
    uint32_t iterations;

    /* Adam. */
    bool l1;
    double tv;        /* the weight; 0: none */
    int tv_axes;      /* 2 or 3 */
    double rate;      /* at first */
    double tolerance; /* 0: it never stops early */

    /* MCMC. */
    uint64_t seed;
    uint32_t burn_in, thin;
    double noise; /* in the signal's unit; 0: unknown */

    /* The split, which changes no result. Zero leaves each open. */
    size_t limit_bytes, max_voxels;
    double safety;
    uint32_t per_round; /* iterations, when total variation is split */
} fit_settings;

/* `iterations` may be 0, for the solver's default. */
fit_settings fit_defaults(const voxfit_model *model, fit_solver solver, uint32_t iterations);

/* MCMC: the samples that a chain keeps. */
uint32_t fit_samples(const fit_settings *settings);

/* The least thinning at which a chain keeps no more than the usual number of samples. */
uint32_t fit_default_thin(const fit_settings *settings);

/* Each may be NULL. */
typedef struct fit_watcher {
    void (*planned)(vramp_job *job, const fit_settings *settings, uint32_t per_round);
    void (*progress)(double fraction);
} fit_watcher;

#define FIT_MOST_MAPS (5 * VOXFIT_MOST_PARAMETERS + 1)

typedef struct fit_result {
    map maps[FIT_MOST_MAPS]; /* the first are the model's parameters, in order */
    size_t map_count;
    uint32_t iterations;   /* the most that any voxel had */
    size_t unconverged;    /* Adam: voxels that the stopping test did not end */
    double loss;           /* Adam: the mean over the voxels */
    double typical_signal; /* that the loss is relative to */
    double noise;          /* MCMC: as given or estimated; 0 if each voxel's was integrated out */
    uint32_t per_round;    /* 0 unless total variation was split */
    vramp_job_report report;
    json_t *segments; /* a list of {"items", "halo_items"} */
    json_t *memory;   /* vramp's report of the job */
} fit_result;

/* The names and units of the maps that a fit will give. Returns their number. */
size_t fit_name_maps(const fit_settings *settings, map *maps);

/* What fit_run would refuse: a model with no code for the device, or too little data for it. */
vramp_status fit_check_device(const voxfit_model *model, const vramp_device_info *device);
vramp_status fit_check(const scan *input, const fit_settings *settings);

/* What the model needs two or more of and the scan has only one of, or NULL. fit_check lets that
 * pass if a parameter is fixed, since it cannot know which one the model would lose. */
const char *fit_lacks(const scan *input, const voxfit_model *model);

/* Either way, the result is for fit_result_free. */
vramp_status fit_run(vramp_pool *pool, const vramp_device_info *device, const scan *input,
                     const fit_settings *settings, const fit_watcher *watcher, fit_result *out);

/* The voxels in which the model gave no finite value. */
size_t fit_count_failed(const fit_result *self, size_t voxels);

/* Adam: the voxels that ended on a bound of a parameter that is no amplitude. */
size_t fit_count_bounded(const fit_result *self, const fit_settings *settings, int parameter,
                         size_t voxels);

void fit_result_free(fit_result *self);

#endif
