/* The report as structs, text and JSON. */
#include "job/trial.h"

#include <jansson.h>
#include <locale.h>
#include <stdio.h>

#define ITEMS 123456

static vramp_status refuse_the_second(const vramp_segment *s)
{
    vramp_job_report so_far = {.struct_size = sizeof so_far};
    NOTE(vramp_job_query(t.job, &so_far) == VRAMP_OK && so_far.items == ITEMS);
    return t.calls == 2 && !s->probe ? VRAMP_ERROR_OVER_LIMIT : VRAMP_OK;
}

static void begin_eventful(void)
{
    begin_relay(ITEMS);
    t.cost = *COST(1000, 12.5);
    t.options.segments = 5;
    t.options.limit_bytes = 8 * MIB;
    t.before = refuse_the_second;
}

static void the_structs_say_what_happened(void **state)
{
    (void)state;
    begin_eventful();
    OK(run_trial());
    vramp_job_report r = REPORT;
    REQUIRE(r.basis == VRAMP_BASIS_PROBED && r.devices == 1 && r.rounds == 1 && r.retries == 1);
    REQUIRE(r.planned_segments == 5 && r.segments == t.calls - 1 && r.resident_segments == 0);
    REQUIRE(r.bytes_in >= 4 * ITEMS && r.bytes_out == 4 * ITEMS && r.direct_bytes == 0);
    REQUIRE(r.staging_bytes > 0 && r.staging_bytes <= 64 * MIB);
    const double times[] = {r.probe_seconds,    r.plan_seconds,    r.run_seconds,
                            r.gather_seconds,   r.copy_in_seconds, r.compute_seconds,
                            r.copy_out_seconds, r.scatter_seconds};
    for (size_t i = 0; i < VR_COUNT(times); i++)
        REQUIRE(times[i] > 0 && times[i] < 100);
    vramp_job_device_report d = DEVICE_REPORT(0);
    assert_string_equal(d.name, f.device->driver.info.name);
    REQUIRE(d.probes >= 3 && d.segments == r.segments && d.kept_bytes == 0);
    REQUIRE(d.budget_bytes == 8 * MIB && d.free_bytes > GIB && d.cap_items >= ITEMS / 5);
    assert_in_range(d.peak_bytes, 20 * ITEMS / 5, d.budget_bytes);
    REQUIRE(d.others_bytes == 0 && d.outside_bytes == 0 && d.predicted_outside_bytes == 0);
    REQUIRE(MODEL.item_bytes > 12.4 && MODEL.item_bytes < 12.6);
}

static void queries_keep_to_their_bounds(void **state)
{
    (void)state;
    const char *text;
    begin_eventful();
    OK(run_trial());
    vramp_job_report older = {offsetof(vramp_job_report, devices), .devices = 77};
    OK(vramp_job_query(t.job, &older));
    REQUIRE(older.items == ITEMS && older.devices == 77);
    vramp_job_device_report d = DEVICE_REPORT(0);
    vramp_probe_report p = PROBE_REPORT(0);
    vramp_model model = MODEL;
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_job_query_probe(t.job, 0, d.probes, &p));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_job_query_probe(t.job, 1, 0, &p));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_job_query_device(t.job, 1, &d));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_job_query_model(t.job, 1, &model));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_job_query(t.job, NULL));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_job_format(t.job, (vramp_format)2, &text));
}

static int add_up(void *context, const vramp_segment *s)
{
    size_t *totals = context;
    totals[0] += !segment_fault(&t.options, s);
    totals[1] += s->core_items;
    return 0;
}

static void the_walk_shows_the_plan_and_then_the_run(void **state)
{
    (void)state;
    size_t planned[2] = {0}, ran[2] = {0};
    begin_eventful();
    OK(try_step(vramp_job_plan));
    OK(vramp_job_walk(t.job, add_up, planned));
    REQUIRE(planned[0] == 5 && planned[1] == ITEMS);
    OK(run_trial());
    OK(vramp_job_walk(t.job, add_up, ran));
    REQUIRE(ran[0] > 5 && ran[0] == REPORT.segments && ran[1] == ITEMS);
}

static const char *formatted(vramp_format format)
{
    const char *text;
    OK(vramp_job_format(t.job, format, &text));
    REQUIRE(text[0] && text[strlen(text) - 1] == '\n');
    return text;
}

static void the_text_covers_each_step(void **state)
{
    (void)state;
    begin_eventful();
    OK(run_trial());
    const char *text = formatted(VRAMP_FORMAT_TEXT);
    vramp_size_text peak = vramp_size_format(DEVICE_REPORT(0).peak_bytes);
    const char *const words[] = {"probe",  "model",    "predicted", "free", "others",
                                 "budget", "8.00 MiB", "segments",  "retr", peak.text,
                                 "gather", "compute",  "scatter",   "host"};
    for (size_t i = 0; i < VR_COUNT(words); i++)
        if (!strcasestr(text, words[i]))
            fail_msg("\"%s\" is not in:\n%s", words[i], text);
    begin_solver(1);
    OK(run_trial());
    REQUIRE(strstr(formatted(VRAMP_FORMAT_TEXT), "too small"));
}

static json_t *parsed(void)
{
    json_error_t error;
    const char *text = formatted(VRAMP_FORMAT_JSON);
    json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!json_is_object(root))
        fail_msg("%s in:\n%s", error.text, text);
    return root;
}

static void require_number(const json_t *object, const char *key, double value)
{
    const json_t *number = json_object_get(object, key);
    double error = json_number_value(number) - value;
    if (!json_is_number(number) || error > 1e-5 || error < -1e-5)
        fail_msg("\"%s\" is missing, or is not %g", key, value);
}

#define SAME(object, report, field) require_number(object, #field, (double)(report).field)

static void require_json_like_the_structs(void)
{
    json_t *root = parsed();
    vramp_job_report r = REPORT;
    SAME(root, r, items);
    SAME(root, r, planned_segments);
    SAME(root, r, segments);
    SAME(root, r, retries);
    SAME(root, r, bytes_in);
    SAME(root, r, bytes_out);
    SAME(root, r, run_seconds);
    SAME(root, r, compute_seconds);
    const json_t *devices = json_object_get(root, "devices"), *device = json_array_get(devices, 0);
    const json_t *probes = json_object_get(device, "probes");
    vramp_job_device_report d = DEVICE_REPORT(0);
    REQUIRE(json_array_size(devices) == r.devices && json_array_size(probes) == d.probes);
    SAME(device, d, free_bytes);
    SAME(device, d, others_bytes);
    SAME(device, d, budget_bytes);
    SAME(device, d, predicted_peak_bytes);
    SAME(device, d, peak_bytes);
    SAME(json_object_get(device, "model"), MODEL, item_bytes);
    for (size_t i = 0; i < d.probes; i++) {
        SAME(json_array_get(probes, i), PROBE_REPORT(i), items);
        SAME(json_array_get(probes, i), PROBE_REPORT(i), peak_bytes);
    }
    json_decref(root);
}

static void the_json_agrees_with_the_structs(void **state)
{
    (void)state;
    begin_eventful();
    add_host_device(16 * MIB);
    OK(run_trial());
    require_json_like_the_structs();
}

static vramp_status fail_awkwardly(const vramp_segment *s)
{
    (void)s;
    return vramp_error_set(VRAMP_ERROR_CALLBACK, "a \"quote\", a \\ and a\nnewline");
}

static void the_json_parses_before_a_plan_and_after_a_failure(void **state)
{
    (void)state;
    begin_solver(1);
    t.before = fail_awkwardly;
    OK(create_job());
    json_decref(parsed());
    EXPECT(VRAMP_ERROR_CALLBACK, run_trial());
    require_json_like_the_structs();
    /* With no arrays and no cost, cap_items is SIZE_MAX, which JSON readers cannot hold. */
    BEGIN(.shape = {10});
    t.options.arrays = NULL;
    OK(run_trial());
    json_decref(parsed());
}

static void the_json_ignores_a_decimal_comma(void **state)
{
    (void)state;
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8") && !setlocale(LC_NUMERIC, "fr_FR.UTF-8"))
        skip();
    begin_eventful();
    OK(run_trial());
    require_json_like_the_structs();
    REQUIRE(localeconv()->decimal_point[0] == ',' && setlocale(LC_NUMERIC, "C"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(the_structs_say_what_happened),
        TRIAL(queries_keep_to_their_bounds),
        TRIAL(the_walk_shows_the_plan_and_then_the_run),
        TRIAL(the_text_covers_each_step),
        TRIAL(the_json_agrees_with_the_structs),
        TRIAL(the_json_parses_before_a_plan_and_after_a_failure),
        TRIAL(the_json_ignores_a_decimal_comma),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
