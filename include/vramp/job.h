/* Jobs: work larger than the device splits itself, and gives the same answer.
 *
 * A job has a *domain* of up to four axes, in C order: the last varies fastest. A *position* is an
 * index into the domain in that order, and an *item* is a position inside the mask. A *segment* is
 * a part of the job: its *core* is the items whose results it gives, and its *halo* is what lies
 * within reach of the core, clipped at the domain's edge. Each item is core exactly once.
 *
 * The answer does not depend on the split if the callback's result for an item depends only on
 * what lies within the halo's reach of that item.
 *
 * A job goes through four steps, and each can be called alone: probe, model, partition, run.
 * docs/jobs.md is the guide.
 */
#ifndef VRAMP_JOB_H
#define VRAMP_JOB_H

#include <vramp/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VRAMP_AXES 4

typedef struct vramp_job vramp_job;

/* ---- Arrays ---- */

typedef enum vramp_role {
    VRAMP_INPUT = 1,  /* read with its halo; never changed */
    VRAMP_OUTPUT = 2, /* starts as zeros in each segment; the core's items are written back */
    VRAMP_STATE = 3,  /* read with its halo as the last round left it, and written for the next */
    VRAMP_WHOLE = 4,  /* not split: every segment reads all `bytes` of it */
    /* The callback writes a float or double for each item and channel, as for an output. After each
     * round, `data` gets one double for each channel, over all items. A sum is exact until it is
     * rounded once. Any NaN makes the result NaN. With no items it is 0, +infinity or -infinity. */
    VRAMP_SUM = 5,
    VRAMP_MIN = 6,
    VRAMP_MAX = 7
} vramp_role;

/* Indexed [channel][item], on the host and in a segment, and not [item][channel]. */
#define VRAMP_ARRAY_CHANNELS_FIRST 0x10000U
/* On the host it holds the mask's items alone, in order of position. */
#define VRAMP_ARRAY_PACKED 0x20000U
/* The callback writes every core item, so its buffer need not be zeroed or copied first. */
#define VRAMP_ARRAY_OVERWRITTEN 0x40000U
/* A sum, minimum or maximum is one double, over all channels too. They may not come first. */
#define VRAMP_ARRAY_ONE_TOTAL 0x80000U

/* Host memory: ordinary, pinned, or a mapped file. What the job writes overlaps nothing else. */
typedef struct vramp_array {
    size_t struct_size;
    vramp_role role;
    void *data;
    size_t element_bytes;
    size_t channels;  /* elements for each item; 0: 1 */
    size_t bytes;     /* the size of `data`, to be checked; optional but for VRAMP_WHOLE */
    uint64_t flags;   /* VRAMP_ARRAY_* */
    const char *name; /* optional, for error messages */

    /* Optional, and for inputs, outputs and state alone. */
    size_t planes; /* divides `channels`: the array is indexed [plane][item][the rest of them] */
    /* `data` has strides, in bytes, as a NumPy array has. Its elements in C order are the array's,
     * so `shape` need only have the right product. Only an input's may coincide. Overlaps with
     * other arrays are then not looked for. */
    size_t rank;
    const size_t *shape;
    const ptrdiff_t *strides;
} vramp_array;

/* ---- Segments ---- */

/* The values of `kinds`. */
#define VRAMP_KIND_OUTSIDE 0 /* the mask */
#define VRAMP_KIND_HALO 1
#define VRAMP_KIND_CORE 2

/* What an allocator of the callback's own, such as a framework's, did during one call. These counts
 * are exact where sampling the device is not, and tell a cache from memory that is gone. */
typedef struct vramp_own_memory {
    size_t struct_size;
    size_t start_live_bytes, peak_live_bytes, live_bytes; /* in its blocks */
    size_t start_held_bytes, held_bytes; /* of the device, its cache included; 0 if it takes none */
} vramp_own_memory;

/* A dense segment holds every position of its box, in C order. A packed one holds the items alone:
 * the core's first, then the halo's, in no stated order. The struct, and the device memory that it
 * points to, are the library's, and last for the callback and the work that it queues. */
typedef struct vramp_segment {
    size_t struct_size;
    size_t items;      /* the length of each array: the box's volume, or if packed the next two */
    size_t core_items; /* inside the mask */
    size_t halo_items; /* inside the mask */
    size_t job_items;  /* inside the mask, in the whole domain */
    /* The box, and the core's box, in the domain's coordinates. Unused axes have an extent of 1. */
    size_t origin[VRAMP_AXES], extent[VRAMP_AXES];
    size_t core_origin[VRAMP_AXES], core_extent[VRAMP_AXES];
    /* The core is the items of its box from first_position up to, but not at, end_position. These
     * cut the box short only in a packed job with no halo. */
    size_t first_position, end_position;
    size_t device_index; /* 0 for the job's first pool, then 1 and on for more_pools */
    int finished;        /* in a walk: it has been done, in the last round that was begun */

    /* The rest is set only for the job's callback. */
    vramp_pool *pool;     /* allocate from it, so that the peak is counted exactly */
    vramp_stream *stream; /* the data is ready for work that is queued on it */
    size_t round;         /* from 0 */
    int probe;            /* nonzero: the results are dropped, but allocate as much as usual */
    /* A device pointer for each of the job's arrays, aligned to 256 bytes. Do not write to inputs,
     * whole arrays or state through it. */
    void *const *arrays;
    /* For state, where its new values go, which starts as a copy; otherwise NULL. */
    void *const *next;
    /* If dense with a mask, or with a halo and a sum, minimum or maximum: VRAMP_KIND_* for each
     * position. Outside the mask, a packed array reads as zeros and nothing is written back. */
    const uint8_t *kinds;
    /* If packed: the position of each item. */
    const uint64_t *positions;
    /* If packed with a halo: [n * items + i] is the index of item i's neighbour n, or -1 if that is
     * outside the domain, the mask or the segment. */
    const int32_t *neighbours;
    size_t neighbour_count;
    /* Zeros, which the callback may fill in, also when it fails. The budget, the model and the
     * report then count those blocks as they do the pool's. */
    vramp_own_memory *own;
} vramp_segment;

/* Processes one segment. It need not wait for the work that it queues. On a GPU, the device's
 * context is current, and work on any other stream must first wait for `stream` and then be waited
 * for. On `host`, the data is ready and it may compute on the spot.
 *
 * Before it returns a failure it frees what it allocated. An out-of-memory status has the segment
 * split and done again; any other fails the job. For a failure of your own, see vramp_error_set.
 *
 * For the first pool it runs on the caller's thread, and for each other on a thread of its own. */
typedef vramp_status (*vramp_segment_fn)(void *context, const vramp_segment *segment);

/* ---- The model: what a callback allocates, as a function of a segment's `items` ---- */

typedef enum vramp_growth {
    VRAMP_GROWTH_LINEAR = 0,
    VRAMP_GROWTH_QUADRATIC = 1,
    VRAMP_GROWTH_STEPS = 2 /* or otherwise uneven: growth past measured_items counts twice */
} vramp_growth;

/* fixed_bytes + item_bytes * items + square_bytes * items * items */
typedef struct vramp_model {
    size_t struct_size;
    double fixed_bytes, item_bytes, square_bytes;
    vramp_growth growth;
    size_t measured_items; /* the largest sample */
} vramp_model;

/* Fits a model that is under none of the samples, which may come in any order. Fills `model`, up to
 * its struct_size. */
vramp_status vramp_model_fit(const size_t *items, const size_t *bytes, size_t count,
                             vramp_model *model);

/* Stops at SIZE_MAX. */
vramp_status vramp_model_predict(const vramp_model *model, size_t items, size_t *bytes);

/* ---- Describing a job ---- */

typedef struct vramp_progress {
    size_t struct_size;
    size_t round, rounds;         /* from 0, and the most that there will be */
    size_t done_items, job_items; /* in this round */
    double fraction;              /* of all rounds; it never falls */
    double seconds;               /* since the first segment was begun */
} vramp_progress;

/* Called on the caller's thread as segments finish. Nonzero cancels the job. */
typedef int (*vramp_progress_fn)(void *context, const vramp_progress *progress);

/* Called on the caller's thread after each round, when sums are up to date; state and outputs may
 * not be until the run ends. Nonzero ends the run there, as a success. */
typedef int (*vramp_round_fn)(void *context, size_t round);

/* Called before the job reckons up or takes device memory anew, on the thread that calls back for
 * that device: the callback's own allocator is to give its cache back to the driver. */
typedef void (*vramp_release_fn)(void *context, size_t device_index);

#define VRAMP_JOB_PACKED 1U       /* segments are packed, and not dense */
#define VRAMP_JOB_NO_POSITIONS 2U /* spares packed segments their `positions` */
#define VRAMP_JOB_UNMANAGED 4U    /* no probes, no budget, no retries: only the cuts you ask for */
#define VRAMP_JOB_KEEP_PARTIAL 8U /* a failed run leaves what it has written of the outputs */
#define VRAMP_JOB_POISON 16U      /* for tests: all buffers are filled with 0xFF before each use */
/* The callback takes no memory but the pool's and its `own`, so the device's free bytes are not
 * sampled, and another program's doings cannot be taken for the callback's. */
#define VRAMP_JOB_NO_SAMPLING 32U
/* For a callback that plans or compiles for each shape: cuts lie on a grid, with at most two
 * extents along an axis. It has no effect if packed, or with a mask, max_extent or segments. */
#define VRAMP_JOB_FEW_SHAPES 64U

typedef struct vramp_job_options {
    size_t struct_size;

    /* The domain. */
    size_t dimensions; /* 1 to 4 */
    size_t shape[VRAMP_AXES];
    const uint8_t *mask; /* a byte for each position, nonzero inside; NULL: all are inside */
    size_t halo[VRAMP_AXES];
    uint64_t flags; /* VRAMP_JOB_* */

    /* The work. */
    const vramp_array *arrays;
    size_t array_count;
    vramp_segment_fn function;
    void *context; /* for all the callbacks */
    size_t rounds; /* the most to run; 0: 1 */
    vramp_round_fn after_round;
    vramp_progress_fn progress;
    /* For a packed job: `dimensions` steps for each neighbour, within the halo. NULL: neighbour 2a
     * is one step back along axis a, and 2a + 1 one step on; or always -1 if it has no halo. */
    const ptrdiff_t *neighbour_steps;
    size_t neighbour_count;

    /* The split. Zero leaves each to the library. */
    size_t max_items;              /* the most `items` in a segment, halo included */
    size_t max_extent[VRAMP_AXES]; /* the most `extent`, halo included */
    size_t segments;               /* this many; more only if a limit needs it */
    unsigned uncut_axes;           /* bit a: every box spans axis a */
    /* Cores begin at multiples of it, and the halo is rounded up to one: for callbacks that pool
     * or stride. */
    size_t align[VRAMP_AXES];

    /* Memory and threads. */
    const vramp_model *cost;       /* what the callback allocates; given, there are no probes */
    size_t limit_bytes;            /* bounds each device's budget, but refuses no request */
    double safety;                 /* the share of the budget to use, up to 1; 0: 1 */
    vramp_pool *const *more_pools; /* on other devices, which share the segments */
    size_t more_pool_count;
    size_t threads;       /* that gather and scatter; 0: one for each CPU, up to 16 */
    size_t staging_bytes; /* pinned memory for each device; 0: 4 MiB a thread */
    /* Nonzero: the job is probed however small it is, and the samples grow to this many core items,
     * or to the size of a segment if that is less. */
    size_t probe_items;
    vramp_release_fn release_cache;
    /* A callback's overhead, as the bytes that could be copied in that time. Smaller segments get
     * more buffers, so that calls run ahead of the device; and it is weighed against making them
     * smaller so that more can stay on the device between rounds. */
    size_t call_bytes;
} vramp_job_options;

/* Called for each segment until it returns nonzero. */
typedef int (*vramp_segment_visit_fn)(void *context, const vramp_segment *segment);

/* Splits a domain, with no device: a pure function of the options under "The domain" and "The
 * split". VRAMP_ERROR_ARGUMENT if no split keeps to them. */
vramp_status vramp_partition_walk(const vramp_job_options *options, vramp_segment_visit_fn visit,
                                  void *context);

/* ---- Running ----
 * One thread at a time probes, plans or runs a job, and its callbacks do none of these. */

/* Checks and copies the description, and reads the mask. The pools, the arrays' data and the mask
 * must outlast the job, and the mask must not change. On failure *out is NULL. */
vramp_status vramp_job_create(vramp_pool *pool, const vramp_job_options *options, vramp_job **out);

/* May wait for the devices, and so is refused during a graph capture. NULL is allowed. */
vramp_status vramp_job_destroy(vramp_job *job);

/* Runs the callback on samples of the real data and fits the model. Changes no array. */
vramp_status vramp_job_probe(vramp_job *job);

/* Probes unless that is done, and splits the job for the memory that is free now. If not even one
 * item fits, the out-of-memory status names the bytes needed. */
vramp_status vramp_job_plan(vramp_job *job);

/* Plans, and runs every round; blocks until the results are in the arrays. A further
 * call starts again at round 0.
 *
 * After a failure, the parts of outputs that had been written are filled with 0xFF bytes, which are
 * NaN as floats. State is as the last whole round left it, unless copying it back is what failed.
 * The exception is a job of one round, which works in place: finished segments have their new
 * state. */
vramp_status vramp_job_run(vramp_job *job);

/* Makes the probe, plan or run in progress, or else the next, end with VRAMP_ERROR_CANCELLED once
 * its queued work is done. Safe from any thread and from a signal handler. NULL is allowed. */
void vramp_job_cancel(vramp_job *job);

/* ---- The report ----
 * It covers the latest plan or run, failed or not. The callbacks may ask for it too. */

typedef enum vramp_basis {
    VRAMP_BASIS_NONE = 0, /* not probed yet */
    VRAMP_BASIS_PROBED = 1,
    VRAMP_BASIS_GIVEN = 2,
    VRAMP_BASIS_TOO_SMALL = 3, /* to probe */
    VRAMP_BASIS_UNMANAGED = 4
} vramp_basis;

typedef struct vramp_job_report {
    size_t struct_size;
    vramp_status status;
    vramp_basis basis; /* of the first estimate */
    size_t items, devices;
    size_t planned_segments;
    size_t planned_items;     /* the sum of their `items`, halos included */
    size_t segments;          /* of a round, after any splits */
    size_t resident_segments; /* that stayed on a device between rounds */
    size_t retries;           /* after running out of memory */
    size_t rounds;            /* finished */
    size_t bytes_in, bytes_out;
    size_t direct_bytes;  /* the part of those two that needed no staging */
    size_t staging_bytes; /* pinned by the job */
    /* By the clock, one after another. */
    double probe_seconds, plan_seconds, run_seconds;
    /* Stages of the run, which overlap. The first and last are summed over threads; the others are
     * the time from a segment's first operation on its stream to its last. */
    double gather_seconds, copy_in_seconds, compute_seconds, copy_out_seconds, scatter_seconds;
} vramp_job_report;

typedef struct vramp_job_device_report {
    size_t struct_size;
    char name[16];
    size_t probes;
    /* When the job was planned. */
    size_t free_bytes;
    size_t others_bytes; /* held outside the pool, by this program and others */
    size_t budget_bytes;
    size_t cap_items;            /* the most in a segment; SIZE_MAX if memory sets no bound */
    size_t predicted_peak_bytes; /* live: the job's buffers and the callback's blocks */
    size_t predicted_outside_bytes;
    /* As it ran. */
    size_t segments;
    size_t peak_bytes;    /* above what was live before */
    size_t outside_bytes; /* the most that was taken outside the pool during a callback */
    size_t kept_bytes;    /* that callbacks left live */
} vramp_job_device_report;

typedef struct vramp_probe_report {
    size_t struct_size;
    vramp_status status; /* VRAMP_OK, or out of memory */
    size_t items;
    size_t peak_bytes, outside_bytes, kept_bytes; /* of the callback alone */
    double seconds;
} vramp_probe_report;

/* Each fills its result, up to its struct_size. The model is as segments have corrected it. */
vramp_status vramp_job_query(vramp_job *job, vramp_job_report *report);
vramp_status vramp_job_query_device(vramp_job *job, size_t device, vramp_job_device_report *report);
vramp_status vramp_job_query_probe(vramp_job *job, size_t device, size_t probe,
                                   vramp_probe_report *report);
vramp_status vramp_job_query_model(vramp_job *job, size_t device, vramp_model *model);

/* Visits the segments as planned or, after a run, as they ran. Not during a run. */
vramp_status vramp_job_walk(vramp_job *job, vramp_segment_visit_fn visit, void *context);

typedef enum vramp_format {
    VRAMP_FORMAT_TEXT = 0,
    VRAMP_FORMAT_JSON = 1
} vramp_format;

/* All of the report, ending in a newline. The text is the job's, until the next such call. */
vramp_status vramp_job_format(vramp_job *job, vramp_format format, const char **text);

#ifdef __cplusplus
}
#endif
#endif
