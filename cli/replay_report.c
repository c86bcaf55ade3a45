#include "replay_report.h"

#include "output.h"

#include <inttypes.h>
#include <stdio.h>

#define BAR_WIDTH 40

static double ratio(uint64_t numerator, uint64_t denominator)
{
    return denominator ? (double)numerator / (double)denominator : 0;
}

static bool has_failed(const replay_report *report)
{
    return report->result.failure.status != VRAMP_OK || report->result.failure.damaged;
}

static bool ran_all_passes(const replay_report *report)
{
    return report->result.pass_count == report->options->passes;
}

/* Jansson's setters take a NULL object or value as an error, so one test at the end is enough. */
typedef struct json_builder {
    json_t *object;
    int errors;
} json_builder;

static void put(json_builder *b, const char *key, json_t *value)
{
    b->errors |= json_object_set_new(b->object, key, value);
}

static json_t *count_value(uint64_t count)
{
    return json_integer(count < INT64_MAX ? (json_int_t)count : INT64_MAX);
}

static json_t *finish(json_builder *b)
{
    if (!b->errors)
        return b->object;
    json_decref(b->object);
    return NULL;
}

static json_t *passes_as_json(const replay_result *result)
{
    json_builder array = {json_array(), 0};
    for (unsigned i = 0; i < result->pass_count; i++) {
        const replay_pass *pass = &result->passes[i];
        json_builder b = {json_object(), 0};
        put(&b, "peak_live_bytes", count_value(pass->peak_live_bytes));
        put(&b, "peak_held_bytes", count_value(pass->peak_held_bytes));
        put(&b, "peak_spilled_bytes", count_value(pass->peak_spilled_bytes));
        put(&b, "driver_calls", count_value(pass->driver_calls));
        put(&b, "ns_per_call", json_real(ratio(pass->ns, pass->calls)));
        put(&b, "stream_waits", count_value(pass->stream_waits));
        put(&b, "host_waits", count_value(pass->host_waits));
        array.errors |= json_array_append_new(array.object, finish(&b));
    }
    return finish(&array);
}

static json_t *report_as_json(const replay_report *report, const char *error)
{
    const replay_result *result = &report->result;
    json_builder b = {json_object(), 0};
    put(&b, "ok", json_boolean(!error));
    if (error) {
        uint32_t line = result->failure.line;
        put(&b, "error", cli_json_text(error));
        put(&b, "out_of_memory",
            json_boolean(vramp_status_is_out_of_memory(result->failure.status)));
        put(&b, "line", line ? count_value(line) : json_null());
    }
    put(&b, "trace", cli_json_text(report->trace_name));
    put(&b, "device", cli_json_text(report->device.name));
    put(&b, "limit_bytes", count_value(report->device.limit_bytes));
    put(&b, "spill_limit_bytes", count_value(result->spill_limit_bytes));
    put(&b, "allocations", count_value(report->log->block_count));
    put(&b, "leftovers", count_value(report->log->leftover_count));
    put(&b, "skipped_failures", count_value(report->log->failure_count));
    put(&b, "streams", count_value(report->log->stream_count));
    put(&b, "peak_live_bytes", count_value(result->peak_live_bytes));
    put(&b, "peak_held_bytes", count_value(result->peak_held_bytes));
    put(&b, "peak_spilled_bytes", count_value(result->peak_spilled_bytes));
    if (result->pass_count > 0) {
        const replay_pass *last = &result->passes[result->pass_count - 1];
        put(&b, "driver_calls", count_value(last->driver_calls));
        put(&b, "ns_per_call", json_real(ratio(last->ns, last->calls)));
    } else {
        put(&b, "driver_calls", json_null());
        put(&b, "ns_per_call", json_null());
    }
    put(&b, "verified", json_boolean(report->options->verify && ran_all_passes(report)));
    put(&b, "least_limit_bytes",
        report->has_least_limit ? count_value(report->least_limit_bytes) : json_null());
    put(&b, "passes", passes_as_json(result));
    return finish(&b);
}

static void print_count(size_t count, const char *noun, const char *after)
{
    printf("%zu %s%s%s", count, noun, count == 1 ? "" : "s", after);
}

static void print_heading(const replay_report *report)
{
    const trace_log *log = report->log;
    printf("%s on %s: ", report->trace_name, report->device.name);
    print_count(log->block_count, "allocation", ", ");
    print_count(log->stream_count, "stream", "");
    if (log->failure_count) {
        printf(", ");
        print_count(log->failure_count, "failure row", " skipped");
    }
    if (report->options->jitter > 0)
        printf(", sizes varied by %g%%", report->options->jitter * 100);
    printf("\n\n");
}

static void print_passes(const replay_result *result)
{
    printf("pass    peak live    peak held  held/live  driver calls  ns a call%s\n",
           result->spill_limit_bytes ? "      spilled" : "");
    for (unsigned i = 0; i < result->pass_count; i++) {
        const replay_pass *pass = &result->passes[i];
        printf("%4u %12s %12s %10.3f %13" PRIu64 " %10.0f", i + 1,
               vramp_size_format(pass->peak_live_bytes).text,
               vramp_size_format(pass->peak_held_bytes).text,
               ratio(pass->peak_held_bytes, pass->peak_live_bytes), pass->driver_calls,
               ratio(pass->ns, pass->calls));
        if (result->spill_limit_bytes)
            printf(" %12s", vramp_size_format(pass->peak_spilled_bytes).text);
        printf("\n");
    }
    printf("\n");
}

static void print_bar(const char *label, uint64_t bytes, uint64_t longest, uint64_t live)
{
    int length = (int)(ratio(bytes, longest) * BAR_WIDTH + 0.499);
    printf("%-11s %11s  ", label, vramp_size_format(bytes).text);
    for (int i = 0; i < BAR_WIDTH; i++)
        putchar(i < length ? '#' : '.');
    if (live)
        printf("  %.3f x live", ratio(bytes, live));
    printf("\n");
}

static void print_text(const replay_report *report)
{
    const replay_result *result = &report->result;
    print_heading(report);
    print_passes(result);
    if (!ran_all_passes(report))
        return;
    uint64_t live = result->peak_live_bytes;
    uint64_t held = result->peak_held_bytes;
    uint64_t least = report->least_limit_bytes;
    uint64_t longest = held > least ? held : least;
    print_bar("peak live", live, longest, 0);
    print_bar("peak held", held, longest, live);
    if (result->spill_limit_bytes)
        print_bar("spilled", result->peak_spilled_bytes, longest, 0);
    if (report->has_least_limit) {
        print_bar("least limit", least, longest, live);
        if (least && result->spill_limit_bytes)
            printf("\nWith --spill %" PRIu64 "MiB, the least --limit is %" PRIu64 "MiB.\n",
                   result->spill_limit_bytes >> 20, least >> 20);
        else if (least)
            printf("\nThe trace completes with --limit %" PRIu64 "MiB, and not with 2 MiB less.\n",
                   least >> 20);
    }
    if (report->options->verify)
        printf("\nVerified: every block kept its contents.\n");
}

int replay_report_print(const replay_report *report)
{
    const replay_failure *failure = &report->result.failure;
    char error[2048] = "";
    int exit_status = CLI_EXIT_DONE;
    if (has_failed(report)) {
        char where[64] = "";
        if (failure->line && ran_all_passes(report))
            snprintf(where, sizeof where, "line %" PRIu32 ", in the search: ", failure->line);
        else if (failure->line)
            snprintf(where, sizeof where, "line %" PRIu32 ", pass %u: ", failure->line,
                     report->result.pass_count + 1);
        snprintf(error, sizeof error, "%s: %s%s", report->trace_name, where, failure->message);
        cli_note("%s", error);
        exit_status = CLI_EXIT_FAILED;
    }
    if (cli_wants_json())
        return cli_print_json(report_as_json(report, *error ? error : NULL), exit_status);
    if (report->result.pass_count > 0)
        print_text(report);
    return exit_status;
}
