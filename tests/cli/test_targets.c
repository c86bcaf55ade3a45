/* The pool's promises about memory and driver calls, on the recorded workloads. Placement does not
 * depend on timing, so the host device predicts a GPU. */
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct workload {
    const char *path;
    uint64_t allocations;
    uint64_t peak_live_bytes;
    uint64_t held_percent; /* the most that may be held, against live */
} workload;

static workload workloads[] = {
    {"traces/gpt2_train.csv.gz", 29243, 24298016100, 103},
    {"traces/llama_recompute.csv.gz", 29296, 24424383664, 103},
    {"traces/llama_generate.csv.gz", 57503, 6626065948, 103},
    {"traces/resnet_multiscale.csv.gz", 15861, 15124999203, 103},
    {"traces/bert_streams.csv.gz", 24481, 2283088388, 105},
};

static void holds_little_and_settles(void **state)
{
    const workload *w = *state;
    run r = {0};
    const json_t *report = RUN_JSON(&r, 0, "replay", w->path, "--device=host", "--passes=3");
    assert_int_equal(count_at(report, "allocations"), w->allocations);
    assert_int_equal(count_at(report, "peak_live_bytes"), w->peak_live_bytes);
    assert_in_range(count_at(report, "peak_held_bytes"), w->peak_live_bytes,
                    w->peak_live_bytes * w->held_percent / 100);
    uint64_t first = count_at(json_array_get(json_object_get(report, "passes"), 0), "driver_calls");
    assert_in_range(first, 1, 15000);
    assert_in_range(count_at(report, "driver_calls"), 0, first / 100);
}

static void the_least_limit_is_tight_and_true(void **state)
{
    const workload *w = *state;
    run r = {0};
    uint64_t least = count_at(RUN_JSON(&r, 0, "replay", w->path, "--device=host", "--find-limit"),
                              "least_limit_bytes");
    assert_in_range(least, w->peak_live_bytes, w->peak_live_bytes * 102 / 100);
    assert_int_equal(least % (2 * MIB), 0);
    for (int steps_below = 0; steps_below < 2; steps_below++) {
        char limit[32];
        snprintf(limit, sizeof limit, "%" PRIu64, least - steps_below * 2 * MIB);
        assert_int_equal(RUN(&r, "replay", w->path, "--device=host", "--limit", limit),
                         steps_below);
    }
}

static void a_fifth_past_the_limit_spills_little_and_settles(void **state)
{
    const workload *w = *state;
    run r = {0};
    char limit[32];
    uint64_t excess = w->peak_live_bytes / 6;
    snprintf(limit, sizeof limit, "%" PRIu64, w->peak_live_bytes - excess);
    const json_t *report = RUN_JSON(&r, 0, "replay", w->path, "--device=host", "--passes=3",
                                    "--limit", limit, "--spill=8G");
    assert_in_range(count_at(report, "peak_spilled_bytes"), excess, excess * 11 / 10);
    assert_int_equal(count_at(report, "driver_calls"), 0);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(workloads) + 2] = {
        cmocka_unit_test_prestate(a_fifth_past_the_limit_spills_little_and_settles, &workloads[3]),
        cmocka_unit_test_prestate(the_least_limit_is_tight_and_true, &workloads[2])};
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        tests[i + 2] = (struct CMUnitTest){.name = workloads[i].path,
                                           .test_func = holds_little_and_settles,
                                           .initial_state = &workloads[i]};
    return cmocka_run_group_tests(tests, harness_setup, harness_teardown);
}
