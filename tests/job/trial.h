/* A trial is a job that checks itself. Its callback is a stencil of hashes over whatever arrays the
 * test adds, so that one wrong byte anywhere changes the results, and it writes garbage wherever
 * the library promises not to look. Each run is compared with a plain loop over the domain. */
#ifndef TEST_TRIAL_H
#define TEST_TRIAL_H

#include "job/geometry.h"

#define MAX_ARRAYS 8
#define MAX_STEPS 8
#define MAX_HOSTS 2

typedef struct trial {
    vramp_job_options options;
    vramp_array arrays[MAX_ARRAYS];
    vramp_job *job;

    /* The callback only queues a copy of the first array to all that it writes: for large jobs. */
    bool relay;
    bool copies;       /* the stencil uses the stream even on `host` */
    bool device_fails; /* so that a failed run may lose its state */
    vramp_model cost;  /* what the callback really allocates */
    /* Called first. If it fails, the callback scribbles on all that it may write, and fails too. */
    vramp_status (*before)(const vramp_segment *s);
    int (*after_round)(size_t round);

    /* Of the latest run; all but `probes` leave the probes out. */
    atomic_size_t probes, calls, done_items, device_items[1 + MAX_HOSTS];
} trial;

extern trial t;

/* A fixture with a pool. Closing ends the trial. */
int trial_open(void **state);
int trial_close(void **state);
#define TRIAL(name) cmocka_unit_test_setup_teardown(name, trial_open, trial_close)

/* Each ends the trial before it. `dimensions` follows from the shape. */
void begin_trial(vramp_job_options options);
#define BEGIN(...) begin_trial((vramp_job_options){__VA_ARGS__})
void begin_relay(size_t items);   /* 4 bytes in, 4 bytes out */
void begin_solver(size_t rounds); /* 3 axes with a halo; an input, an output, state and a sum */
void end_trial(void);             /* frees all scratch memory too */

/* Set the mask first. Without `data`, an array gets random bytes between guards. */
void *add_array(vramp_array array);
#define ADD(...) add_array((vramp_array){.role = __VA_ARGS__})
void pin_array(size_t index, bool pinned);
void add_host_device(size_t bytes); /* to more_pools */

vramp_status create_job(void);

/* Creates the job if need be, runs it, and checks all that the header promises for the status. */
vramp_status run_trial(void);

/* The same for a probe or a plan, which must change nothing. */
vramp_status try_step(vramp_status (*call)(vramp_job *));

/* For callbacks, which may not assert: fails the run afterwards. Returns the condition. */
#define NOTE(condition) note((condition), #condition)
bool note(bool condition, const char *what);

#define QUERY(type, function, ...)                                                                 \
    __extension__({                                                                                \
        type result_ = {.struct_size = sizeof result_};                                            \
        OK(function(__VA_ARGS__, &result_));                                                       \
        result_;                                                                                   \
    })
#define REPORT QUERY(vramp_job_report, vramp_job_query, t.job)
#define DEVICE_REPORT(device) QUERY(vramp_job_device_report, vramp_job_query_device, t.job, device)
#define PROBE_REPORT(probe) QUERY(vramp_probe_report, vramp_job_query_probe, t.job, 0, probe)
#define MODEL QUERY(vramp_model, vramp_job_query_model, t.job, 0)

/* For `cost` in the options. */
#define COST(fixed, item)                                                                          \
    (&(vramp_model){sizeof(vramp_model), (double)(fixed), .item_bytes = (item)})

#endif
