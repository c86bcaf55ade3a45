/* Recorded workloads. Memory held and time are compared with a peer's, so for those both go through
 * one loop here. The figures that only vramp has come from the engine of `vramp replay`. */
#include <stdio.h>

#include "../measure.h"
#include "allocator.h"
#include "cases.h"
#include "replay.h"
#include "trace_set.h"

enum {
    PASSES = 3
};

static const double size_variation = 0.01;

static const report_unit of_peak_live = {"x live", 4, false};
static const report_unit nanoseconds = {"ns", 1, false};
static const report_unit calls = {"calls", 0, false};

typedef struct row_name {
    char text[NAME_MAX + 48];
} row_name;

static row_name name_row(const named_trace *trace, const char *figure)
{
    row_name name;
    snprintf(name.text, sizeof name.text, "%s/%s", trace->name, figure);
    return name;
}

/* Calls that name no stream share the last lane. */
static const lane *lane_of(const allocator *under_test, uint16_t stream)
{
    return &under_test->lanes[stream == TRACE_NO_STREAM ? under_test->lane_count - 1 : stream];
}

/* Returns the nanoseconds for a call. The wait for the device at the end is not timed. */
static double time_pass(allocator *under_test, const trace_log *log)
{
    const double start = clock_seconds();
    for (size_t i = 0; i < log->event_count && !allocator_failed(under_test); i++) {
        const trace_event *event = &log->events[i];
        const lane *on = lane_of(under_test, event->stream);
        void **block = &under_test->blocks[event->block];
        if (!event->is_free) {
            *block = event->bytes ? allocator_alloc(under_test, event->bytes, on) : NULL;
            continue;
        }
        const lane *home = lane_of(under_test, event->alloc_stream);
        if (home != on && vramp_stream_wait(on->stream, home->stream) != VRAMP_OK)
            allocator_fail(under_test, "vramp_stream_wait", vramp_error_message());
        allocator_free(under_test, *block, on);
        *block = NULL;
    }
    const double seconds = clock_seconds() - start;
    if (vramp_device_synchronize(under_test->run->device) != VRAMP_OK)
        allocator_fail(under_test, "vramp_device_synchronize", vramp_error_message());
    return seconds * 1e9 / (double)log->event_count;
}

static void measure_held(bench *run, const named_trace *trace, const subject *kind)
{
    const trace_log *log = &trace->log;
    const row_name held_row = name_row(trace, "held");
    allocator under_test;
    if (!allocator_open(&under_test, run, held_row.text, kind, log->stream_count + 1,
                        log->block_count))
        return;
    double last_pass_ns = 0;
    for (int pass = 0; pass < PASSES; pass++)
        last_pass_ns = time_pass(&under_test, log);
    const size_t held = kind->peak_held(under_test.state);
    if (held < log->peak_live_bytes)
        allocator_fail(&under_test, "peak held", "less than the trace's peak of live bytes");
    if (!allocator_close(&under_test))
        return;

    report_row(run->report, held_row.text, kind->name, (double)held / (double)log->peak_live_bytes,
               &of_peak_live);
    const row_name time_row = name_row(trace, "call_pass3");
    report_row(run->report, time_row.text, kind->name, last_pass_ns, &nanoseconds);
}

static void report_ours(bench *run, const named_trace *trace, const char *figure, double value,
                        const report_unit *unit)
{
    const row_name name = name_row(trace, figure);
    report_row(run->report, name.text, REPORT_OURS, value, unit);
}

static void report_our_failure(bench *run, const named_trace *trace, const char *figure,
                               const char *reason)
{
    const row_name name = name_row(trace, figure);
    report_failure(run->report, name.text, REPORT_OURS, reason);
}

/* Replays on a fresh pool. A failure is reported under `figure`. Release *result either way. */
static bool replay_fresh(bench *run, const named_trace *trace, const char *figure, double jitter,
                         replay_result *result)
{
    *result = (replay_result){0};
    vramp_pool *pool;
    if (vramp_pool_create(run->device, NULL, &pool) != VRAMP_OK) {
        report_our_failure(run, trace, figure, vramp_error_message());
        return false;
    }
    const replay_options options = {.passes = PASSES, .jitter = jitter, .seed = POOL_SEED};
    const bool completed = replay_run(&trace->log, run->device, pool, &options, result);
    if (!completed)
        report_our_failure(run, trace, figure, result->failure.message);
    if (vramp_pool_destroy(pool) != VRAMP_OK)
        report_our_failure(run, trace, figure, vramp_error_message());
    return completed;
}

static void measure_driver_calls(bench *run, const named_trace *trace)
{
    replay_result result;
    if (replay_fresh(run, trace, "driver_calls_pass1", 0, &result)) {
        const replay_pass *first = &result.passes[0];
        const replay_pass *last = &result.passes[PASSES - 1];
        report_ours(run, trace, "driver_calls_pass1", (double)first->driver_calls, &calls);
        report_ours(run, trace, "driver_calls_pass3", (double)last->driver_calls, &calls);
    }
    replay_result_release(&result);
}

static void measure_varied(bench *run, const named_trace *trace)
{
    replay_result result;
    if (replay_fresh(run, trace, "driver_calls_pass3_varied", size_variation, &result)) {
        const replay_pass *last = &result.passes[PASSES - 1];
        report_ours(run, trace, "driver_calls_pass3_varied", (double)last->driver_calls, &calls);
        report_ours(run, trace, "call_pass3_varied", (double)last->ns / (double)last->calls,
                    &nanoseconds);
        report_ours(run, trace, "held_varied",
                    (double)result.peak_held_bytes / (double)result.peak_live_bytes, &of_peak_live);
    }
    replay_result_release(&result);
}

static void measure_least_limit(bench *run, const named_trace *trace)
{
    const replay_options options = {.passes = 1};
    size_t least;
    replay_failure failure;
    if (replay_find_limit(&trace->log, run->device, NULL, &options, &least, &failure))
        report_ours(run, trace, "least_limit", (double)least / (double)trace->log.peak_live_bytes,
                    &of_peak_live);
    else
        report_our_failure(run, trace, "least_limit", failure.message);
}

static void measure_trace(bench *run, const named_trace *trace)
{
    const size_t live = trace->log.peak_live_bytes;
    if (live == 0) {
        report_skip(run->report, trace->name, REPORT_OURS, "the trace allocates nothing");
        return;
    }
    /* A quarter more, for the peer. */
    if (!bench_has_room(run, trace->name, REPORT_OURS, live + live / 4))
        return;
    for (const subject *const *kind = pool_subjects(run); *kind; kind++)
        if ((*kind)->peak_held)
            measure_held(run, trace, *kind);
    measure_least_limit(run, trace);
    measure_driver_calls(run, trace);
    measure_varied(run, trace);
}

void case_traces(bench *run)
{
    const trace_set *set = run->input;
    if (set->count == 0)
        report_skip(run->report, "traces", REPORT_OURS, "none in ./traces; give --traces DIR");
    for (size_t i = 0; i < set->count; i++)
        measure_trace(run, &set->traces[i]);
}
