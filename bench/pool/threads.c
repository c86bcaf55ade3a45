/* Pairs of small blocks on 16 threads, each with its own stream.
 *
 * The threads run without a pause and publish their counts, which the main thread samples: neither
 * starting nor stopping a thread falls in a measured window.
 */
#include <pthread.h>
#include <stdalign.h>
#include <string.h>

#include "../measure.h"
#include "allocator.h"
#include "cases.h"

enum {
    THREADS = 16,
    LARGEST = 4096,
    SIZES = 1024, /* that each thread cycles through */
    STRIDE = 16,  /* pairs between updates of a count: few, since a peer's pair can take 300 us */
    WINDOWS = 5
};

static const report_unit million_pairs = {"Mpairs/s", 3, true};

typedef struct worker {
    alignas(128) atomic_size_t pairs; /* on cache lines of its own */
    atomic_bool stop;
    const allocator *under_test;
    unsigned index;
    pthread_t thread;
} worker;

static void *make_pairs(void *argument)
{
    worker *self = argument;
    const allocator *under_test = self->under_test;
    const lane *on = &under_test->lanes[self->index];
    if (under_test->kind->enter_thread)
        under_test->kind->enter_thread(under_test->state);

    size_t sizes[SIZES];
    draw_state random = {POOL_SEED + self->index};
    for (size_t i = 0; i < SIZES; i++)
        sizes[i] = draw_uniform(&random, SMALLEST_BYTES, LARGEST);

    size_t pairs = 0;
    while (!atomic_load_explicit(&self->stop, memory_order_relaxed)) {
        const size_t *next = &sizes[pairs % SIZES];
        for (size_t i = 0; i < STRIDE; i++)
            allocator_free(under_test, allocator_alloc(under_test, next[i], on), on);
        pairs += STRIDE;
        atomic_store_explicit(&self->pairs, pairs, memory_order_relaxed);
    }
    return NULL;
}

static size_t count_pairs(const worker *workers)
{
    size_t pairs = 0;
    for (size_t i = 0; i < THREADS; i++)
        pairs += atomic_load_explicit(&workers[i].pairs, memory_order_relaxed);
    return pairs;
}

/* Returns million pairs a second, over a window that lasts until there is some progress. */
static double sample(const worker *workers, double seconds)
{
    const double start = clock_seconds();
    const size_t before = count_pairs(workers);
    size_t after;
    do {
        measure_sleep(seconds);
        after = count_pairs(workers);
    } while (after == before);
    return (double)(after - before) / (clock_seconds() - start) / 1e6;
}

static double median_rate(const worker *workers, double window_seconds)
{
    for (size_t i = 0; i < THREADS; i++)
        while (atomic_load_explicit(&workers[i].pairs, memory_order_relaxed) == 0)
            measure_sleep(1e-3);
    measure_sleep(window_seconds); /* to warm up */

    double rates[WINDOWS];
    for (size_t i = 0; i < WINDOWS; i++)
        rates[i] = sample(workers, window_seconds);
    return measure_median(rates, WINDOWS);
}

static double measure_threads(allocator *under_test)
{
    worker workers[THREADS];
    unsigned started = 0;
    for (; started < THREADS; started++) {
        worker *next = &workers[started];
        *next = (worker){.under_test = under_test, .index = started};
        int error = pthread_create(&next->thread, NULL, make_pairs, next);
        if (error) {
            allocator_fail(under_test, "pthread_create", strerror(error));
            break;
        }
    }

    double rate =
        started == THREADS ? median_rate(workers, under_test->run->quick ? 0.01 : 0.2) : 0;
    for (unsigned i = 0; i < started; i++)
        atomic_store(&workers[i].stop, true);
    for (unsigned i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    return rate;
}

void case_threads(bench *run)
{
    for (const subject *const *kind = pool_subjects(run); *kind; kind++) {
        allocator under_test;
        if (!allocator_open(&under_test, run, "threads_16", *kind, THREADS, 0))
            continue;
        double rate = measure_threads(&under_test);
        if (allocator_close(&under_test))
            report_row(run->report, "threads_16", (*kind)->name, rate, &million_pairs);
    }
}
