/* The cost of a call on one thread and one stream: pair, live, mixed and holes.
 *
 * Requests are drawn a batch at a time, and the clock is read only around a batch. Warming and
 * timing each stop at a number of batches or of seconds, so a slow subject runs a prefix of the
 * requests that a fast one does. No block's bytes are touched.
 */
#include <stdio.h>
#include <stdlib.h>

#include "../measure.h"
#include "allocator.h"
#include "cases.h"

enum {
    BATCH = 1000,
    LIVE_ROUNDS = 9,
    MIXED_BLOCKS = 4096,
    MIXED_LARGEST = 16 << 20,
    MIXED_ROOM_PER_BLOCK = 3 << 20, /* twice the mean size, since CUB rounds up and keeps spares */
    FEW_HOLES = 600,
    MANY_HOLES = 60000,
    HOLES_LARGEST = 300000
};

static const report_unit nanoseconds = {"ns", 1, false};
static const report_unit times = {"x", 2, false};

/* When a phase ends: after `most` repetitions or `seconds`, but not before `least`. */
typedef struct budget {
    size_t least;
    size_t most;
    double seconds;
} budget;

static const budget short_warming = {1, 1000, 0.2};
static const budget long_warming = {10, 1000, 1.0};
static const budget timing = {3, 20000, 0.4};
static const budget live_rounds = {1, LIVE_ROUNDS, 0.8};
static const budget quick_budget = {1, 3, 0.05};

/* Some peers slow down with every live block. They are skipped rather than waited for. */
static const double peer_fill_seconds = 4.0;

static bool goes_on(const bench *run, const budget *limit, size_t done, double start)
{
    if (run->quick)
        limit = &quick_budget;
    return done < limit->least || (done < limit->most && clock_seconds() - start < limit->seconds);
}

typedef struct workload {
    size_t (*draw_size)(draw_state *state, size_t low, size_t high);
    size_t largest;
    bool replaces; /* each step replaces a random live block, instead of making a pair */
    const budget *warming;
    draw_state random;
} workload;

static size_t next_size(workload *work)
{
    return work->draw_size(&work->random, SMALLEST_BYTES, work->largest);
}

/* Returns the nanoseconds for one step: a free and an allocation. */
static double time_batch(const allocator *under_test, workload *work)
{
    size_t sizes[BATCH];
    void **victims[BATCH];
    const bool replaces = work->replaces;
    for (size_t i = 0; i < BATCH; i++) {
        sizes[i] = next_size(work);
        if (replaces)
            victims[i] =
                &under_test->blocks[draw_uniform(&work->random, 0, under_test->block_count - 1)];
    }

    const lane *on = under_test->lanes;
    double start = clock_seconds();
    if (replaces) {
        for (size_t i = 0; i < BATCH; i++) {
            allocator_free(under_test, *victims[i], on);
            *victims[i] = allocator_alloc(under_test, sizes[i], on);
        }
    } else {
        for (size_t i = 0; i < BATCH; i++)
            allocator_free(under_test, allocator_alloc(under_test, sizes[i], on), on);
    }
    return (clock_seconds() - start) * 1e9 / BATCH;
}

typedef struct step_cost {
    double median;
    double mean;
} step_cost;

static step_cost time_steps(const allocator *under_test, workload *work)
{
    const bench *run = under_test->run;
    double *batches = measure_calloc(timing.most, sizeof *batches);
    double start = clock_seconds();
    for (size_t i = 0; goes_on(run, work->warming, i, start) && !allocator_failed(under_test); i++)
        time_batch(under_test, work);

    size_t count = 0;
    double sum = 0;
    start = clock_seconds();
    do {
        batches[count] = time_batch(under_test, work);
        sum += batches[count++];
    } while (goes_on(run, &timing, count, start) && !allocator_failed(under_test));

    step_cost cost = {measure_median(batches, count), sum / (double)count};
    free(batches);
    return cost;
}

/* Allocates a block for each place in the table. Returns false if a peer ran out of time. */
static bool fill(const allocator *under_test, workload *work)
{
    const double start = clock_seconds();
    for (size_t i = 0; i < under_test->block_count && !allocator_failed(under_test); i++) {
        under_test->blocks[i] = allocator_alloc(under_test, next_size(work), under_test->lanes);
        if (under_test->kind != &subject_vramp && clock_seconds() - start > peer_fill_seconds) {
            char reason[128];
            snprintf(reason, sizeof reason, "too slow: it allocated %zu of %zu blocks in %.0f s",
                     i + 1, under_test->block_count, peer_fill_seconds);
            report_skip(under_test->run->report, under_test->case_name, under_test->kind->name,
                        reason);
            return false;
        }
    }
    return true;
}

void case_pair(bench *run)
{
    for (const subject *const *kind = pool_subjects(run); *kind; kind++) {
        allocator under_test;
        if (!allocator_open(&under_test, run, "pair", *kind, 1, 0))
            continue;
        workload work = {draw_uniform, SMALLEST_BYTES, false, &short_warming, {POOL_SEED}};
        step_cost cost = time_steps(&under_test, &work);
        if (allocator_close(&under_test))
            report_row(run->report, "pair", (*kind)->name, cost.median, &nanoseconds);
    }
}

/* Returns the mean nanoseconds for an allocation, and leaves the table empty. */
static double time_live_round(allocator *under_test)
{
    const size_t count = under_test->block_count;
    void **blocks = under_test->blocks;
    double start = clock_seconds();
    for (size_t i = 0; i < count; i++)
        blocks[i] = allocator_alloc(under_test, SMALLEST_BYTES, under_test->lanes);
    double seconds = clock_seconds() - start;
    allocator_free_all(under_test);
    return seconds * 1e9 / (double)count;
}

/* A second round can be over in 100 microseconds, so take the median of several allocators'. */
static void measure_live(bench *run, const subject *kind, size_t count)
{
    char name[32];
    snprintf(name, sizeof name, "live_%zu", count);
    double rounds[LIVE_ROUNDS];
    size_t done = 0;
    for (double start = clock_seconds(); goes_on(run, &live_rounds, done, start); done++) {
        allocator under_test;
        if (!allocator_open(&under_test, run, name, kind, 1, count))
            return;
        time_live_round(&under_test);
        rounds[done] = time_live_round(&under_test);
        if (!allocator_close(&under_test))
            return;
    }
    report_row(run->report, name, kind->name, measure_median(rounds, done), &nanoseconds);
}

void case_live(bench *run)
{
    for (const subject *const *kind = pool_subjects(run); *kind; kind++) {
        measure_live(run, *kind, pool_scaled(run, 10000));
        measure_live(run, *kind, pool_scaled(run, 30000));
    }
}

void case_mixed(bench *run)
{
    const size_t count = pool_scaled(run, MIXED_BLOCKS);
    for (const subject *const *kind = pool_subjects(run); *kind; kind++) {
        allocator under_test;
        if (!bench_has_room(run, "mixed", (*kind)->name, count * MIXED_ROOM_PER_BLOCK) ||
            !allocator_open(&under_test, run, "mixed", *kind, 1, count))
            continue;
        workload work = {draw_log_uniform, MIXED_LARGEST, true, &long_warming, {POOL_SEED}};
        const bool filled = fill(&under_test, &work);
        step_cost cost = filled ? time_steps(&under_test, &work) : (step_cost){0};
        if (!allocator_close(&under_test) || !filled)
            continue;
        report_row(run->report, "mixed", (*kind)->name, cost.median, &nanoseconds);
        /* The median hides rare slow calls, such as those that reach the driver. */
        report_row(run->report, "mixed_mean", (*kind)->name, cost.mean, &nanoseconds);
    }
}

/* Returns the nanoseconds for a pair, or 0 if there is no result. */
static double measure_holes(bench *run, const subject *kind, size_t holes)
{
    char name[32];
    snprintf(name, sizeof name, "holes_%zu", holes);
    /* Half as much again as the blocks' sizes, since CUB rounds up. */
    const size_t room = 2 * holes * (HOLES_LARGEST / 2) * 3 / 2;
    allocator under_test;
    if (!bench_has_room(run, name, kind->name, room) ||
        !allocator_open(&under_test, run, name, kind, 1, 2 * holes))
        return 0;

    workload work = {draw_uniform, HOLES_LARGEST, false, &short_warming, {POOL_SEED}};
    step_cost cost = {0};
    const bool filled = fill(&under_test, &work);
    if (filled) {
        for (size_t i = 0; i < under_test.block_count; i += 2) {
            allocator_free(&under_test, under_test.blocks[i], under_test.lanes);
            under_test.blocks[i] = NULL;
        }
        cost = time_steps(&under_test, &work);
    }
    if (!allocator_close(&under_test) || !filled)
        return 0;
    report_row(run->report, name, kind->name, cost.median, &nanoseconds);
    return cost.median;
}

void case_holes(bench *run)
{
    for (const subject *const *kind = pool_subjects(run); *kind; kind++) {
        double few = measure_holes(run, *kind, pool_scaled(run, FEW_HOLES));
        double many = measure_holes(run, *kind, pool_scaled(run, MANY_HOLES));
        if (*kind == &subject_vramp && few > 0 && many > 0)
            report_row(run->report, "holes_ratio", REPORT_OURS, many / few, &times);
    }
}
