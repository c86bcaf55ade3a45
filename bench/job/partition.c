/* Packed partitions of a real mask, which need no device. The targets with a halo are those for the
 * MNI152 brain mask at 1 mm. */
#include <stdio.h>

#include <vramp/job.h>

#include "../measure.h"
#include "cases.h"

enum {
    HALO_CAP = 15000,
    TARGET_SEGMENTS = 200,
    TARGET_SECONDS = 1
};

static const report_unit segments = {"segments", 0, false};
static const report_unit seconds = {"s", 3, false};
static const report_unit items = {"items", 0, false};

typedef struct tally {
    size_t segments, core_items;
    size_t most_items, least_core, most_core;
    double seconds;
} tally;

static int count_segment(void *context, const vramp_segment *segment)
{
    tally *self = context;
    self->segments++;
    self->core_items += segment->core_items;
    if (segment->items > self->most_items)
        self->most_items = segment->items;
    if (segment->core_items < self->least_core)
        self->least_core = segment->core_items;
    if (segment->core_items > self->most_core)
        self->most_core = segment->core_items;
    return 0;
}

/* If the partition fails or is wrong, reports it and returns false. */
static bool split(bench *run, const char *name, size_t cap, size_t halo, tally *out)
{
    const mask_file *mask = &((const job_input *)run->input)->mask;
    const vramp_job_options options = {.struct_size = sizeof options,
                                       .dimensions = 3,
                                       .shape = {mask->shape[0], mask->shape[1], mask->shape[2]},
                                       .mask = mask->bytes,
                                       .halo = {halo, halo, halo},
                                       .flags = VRAMP_JOB_PACKED,
                                       .max_items = cap};
    *out = (tally){.least_core = SIZE_MAX};
    const double start = clock_seconds();
    const vramp_status status = vramp_partition_walk(&options, count_segment, out);
    out->seconds = clock_seconds() - start;

    const char *fault;
    if (status != VRAMP_OK)
        fault = vramp_error_message();
    else if (out->core_items != mask->items)
        fault = "the cores do not add up to the mask";
    else if (out->most_items > cap)
        fault = "a segment is over the cap";
    else
        return true;
    report_failure(run->report, name, REPORT_OURS, fault);
    return false;
}

static void measure_without_halo(bench *run, size_t mask_items, size_t cap)
{
    char name[48];
    snprintf(name, sizeof name, "partition_%zu", cap);
    tally found;
    if (!split(run, name, cap, 0, &found))
        return;
    const size_t fewest = (mask_items + cap - 1) / cap;
    report_row(run->report, name, REPORT_OURS, (double)found.segments, &segments);
    report_row(run->report, name, REPORT_TARGET, (double)fewest, &segments);
}

static void measure_with_halo(bench *run)
{
    tally found;
    double times[REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        if (!split(run, "partition_halo", HALO_CAP, 1, &found))
            return;
        times[i] = found.seconds;
    }
    report *to = run->report;
    report_row(to, "partition_halo", REPORT_OURS, (double)found.segments, &segments);
    report_row(to, "partition_halo", REPORT_TARGET, TARGET_SEGMENTS, &segments);
    report_row(to, "partition_halo/time", REPORT_OURS, measure_median(times, REPEATS), &seconds);
    report_row(to, "partition_halo/time", REPORT_TARGET, TARGET_SECONDS, &seconds);
    report_row(to, "partition_halo/core", "least", (double)found.least_core, &items);
    report_row(to, "partition_halo/core", "mean", (double)found.core_items / (double)found.segments,
               &items);
    report_row(to, "partition_halo/core", "most", (double)found.most_core, &items);
}

void case_partition(bench *run)
{
    static const size_t caps[] = {1000, 15000, 100000, 1000000};
    const job_input *input = run->input;
    if (!input->mask.bytes) {
        report_skip(run->report, "partition", REPORT_OURS, "needs --mask and --shape");
        return;
    }
    for (size_t i = 0; i < sizeof caps / sizeof *caps; i++)
        measure_without_halo(run, input->mask.items, caps[i]);
    measure_with_halo(run);
}
