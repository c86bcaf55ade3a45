/* Probes, and the model that they give. */
#include "job/trial.h"

#define ITEMS 400000

static size_t predicted(size_t items)
{
    size_t bytes;
    vramp_model model = MODEL;
    OK(vramp_model_predict(&model, items, &bytes));
    return bytes;
}

static void require_probes_up_to(size_t largest)
{
    size_t count = DEVICE_REPORT(0).probes, least = SIZE_MAX, most = 0, sizes = 0;
    for (size_t i = 0; i < count; i++) {
        vramp_probe_report p = PROBE_REPORT(i);
        REQUIRE(p.status == VRAMP_OK && p.kept_bytes == 0 && p.seconds > 0);
        assert_int_equal(p.peak_bytes, 5000 + 24 * p.items);
        sizes += p.items > most || p.items < least;
        least = vr_min(least, p.items);
        most = vr_max(most, p.items);
    }
    REQUIRE(sizes >= 3 && t.probes >= count && t.calls == 0);
    assert_in_range(least, 50, 200);
    assert_in_range(most, largest / 2, largest);
    REQUIRE(REPORT.basis == VRAMP_BASIS_PROBED && MODEL.measured_items == most);
    REQUIRE(MODEL.growth == VRAMP_GROWTH_LINEAR);
}

static void probes_go_from_100_items_to_a_hundredth_of_the_job(void **state)
{
    (void)state;
    static const size_t sizes[] = {40000, ITEMS};
    for (size_t i = 0; i < VR_COUNT(sizes); i++) {
        begin_relay(sizes[i]);
        t.cost = *COST(5000, 24);
        OK(try_step(vramp_job_probe));
        require_probes_up_to(sizes[i] / 100);
    }
}

static void probes_stop_at_100000_items(void **state)
{
    (void)state;
    BEGIN(.shape = {1000, 1000, 100});
    t.relay = true;
    t.cost = *COST(5000, 24);
    /* Past add_array, which would touch all of it. */
    t.arrays[0] = (vramp_array){sizeof(vramp_array), VRAMP_INPUT, sparse_scratch(100000000),
                                .element_bytes = 1};
    t.options.array_count = 1;
    OK(create_job());
    OK(vramp_job_probe(t.job));
    require_probes_up_to(100000);
}

static void a_small_job_just_runs_and_says_so(void **state)
{
    (void)state;
    begin_relay(39999);
    t.cost = *COST(0, 24);
    OK(run_trial());
    REQUIRE(REPORT.basis == VRAMP_BASIS_TOO_SMALL && DEVICE_REPORT(0).probes == 0);
    REQUIRE(t.probes == 0 && t.calls == 1);
}

static void probe_items_has_any_job_probed(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 5, 39999};
    for (size_t i = 0; i < VR_COUNT(sizes); i++) {
        begin_relay(sizes[i]);
        t.cost = *COST(0, 1024);
        t.options.probe_items = 1 + sizes[i] / 10;
        OK(run_trial());
        REQUIRE(REPORT.basis == VRAMP_BASIS_PROBED && t.probes >= 1);
        assert_int_equal(predicted(sizes[i]), 1024 * sizes[i]);
        assert_in_range(PROBE_REPORT(t.probes - 1).items, 1, t.options.probe_items);
    }
}

/* So that the model is not carried far, and an uneven one is not doubled. */
static void samples_grow_to_a_segments_size_but_not_past_the_limit(void **state)
{
    (void)state;
    static const size_t fixed_costs[] = {0, 5 * MIB, 7 * MIB + 512 * KIB};
    for (size_t i = 0; i < VR_COUNT(fixed_costs); i++) {
        begin_relay(ITEMS);
        t.cost = *COST(fixed_costs[i], 100);
        t.options.probe_items = ITEMS;
        t.options.limit_bytes = 8 * MIB;
        OK(try_step(vramp_job_plan));
        vramp_job_device_report r = DEVICE_REPORT(0);
        REQUIRE(MODEL.fixed_bytes == (double)fixed_costs[i] && MODEL.item_bytes == 100);
        assert_in_range(MODEL.measured_items, r.cap_items / 2, r.cap_items * 2);
        for (size_t k = 0; k < r.probes; k++)
            REQUIRE(PROBE_REPORT(k).peak_bytes + 8 * PROBE_REPORT(k).items <= 8 * MIB);
    }
}

static vramp_status tune_for_each_new_size(const vramp_segment *s)
{
    static size_t last;
    void *block = NULL;
    if (s->probe && s->items != last)
        VR_TRY(vramp_pool_alloc(s->pool, 20 * MIB, &block));
    last = s->items;
    return vramp_pool_free(s->pool, block);
}

static void a_spike_at_the_first_sight_of_a_size_is_no_cost(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.cost = *COST(0, 100);
    t.before = tune_for_each_new_size;
    t.options.probe_items = ITEMS / 10;
    t.options.limit_bytes = 8 * MIB;
    OK(run_trial());
    REQUIRE(MODEL.fixed_bytes == 0 && MODEL.item_bytes == 100);
}

static void a_given_cost_replaces_the_probes(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.cost = *COST(MIB, 100);
    t.options.cost = &t.cost;
    t.options.limit_bytes = 8 * MIB;
    OK(run_trial());
    REQUIRE(REPORT.basis == VRAMP_BASIS_GIVEN && t.probes == 0 && REPORT.retries == 0);
    assert_in_range(DEVICE_REPORT(0).peak_bytes, 6 * MIB, 8 * MIB);
}

static void probing_is_done_once(void **state)
{
    (void)state;
    begin_relay(50000);
    OK(create_job());
    REQUIRE(REPORT.basis == VRAMP_BASIS_NONE);
    OK(try_step(vramp_job_plan));
    REQUIRE(t.probes >= 3 && t.calls == 0 && REPORT.planned_segments == 1);
    OK(run_trial());
    REQUIRE(t.probes == 0 && REPORT.basis == VRAMP_BASIS_PROBED);
}

/* The stencil checks that each sample is real data, with its true halo. */
static void j2_probes_change_nothing_and_leave_nothing(void **state)
{
    (void)state;
    for (uint64_t flags = 0; flags <= VRAMP_JOB_PACKED; flags++) {
        BEGIN(.shape = {300, 200}, .halo = {1, 1}, .flags = flags);
        uint8_t *mask = scratch(60000);
        for (size_t p = 10000; p < 60000; p++)
            mask[p] = p % 7;
        t.options.mask = mask;
        t.cost = *COST(0, 100);
        ADD(VRAMP_OUTPUT, .element_bytes = 1);
        ADD(VRAMP_STATE, .element_bytes = 2);
        ADD(VRAMP_SUM, .element_bytes = 4);
        pin_array(0, true);
        OK(vramp_pool_trim(f.pool, 0));
        OK(try_step(vramp_job_probe));
        REQUIRE(t.probes >= 3 && stats().live_blocks == 0 && stats().held_bytes == 0);
        OK(run_trial());
    }
}

static vramp_status refuse_large_probes(const vramp_segment *s)
{
    return s->probe && s->items > 1000 ? VRAMP_ERROR_DEVICE_MEMORY : VRAMP_OK;
}

static void a_probe_that_runs_out_of_memory_does_not_fail_the_job(void **state)
{
    (void)state;
    size_t refused = 0;
    begin_relay(ITEMS);
    t.before = refuse_large_probes;
    OK(run_trial());
    for (size_t i = 0; i < DEVICE_REPORT(0).probes; i++)
        refused += PROBE_REPORT(i).status == VRAMP_ERROR_DEVICE_MEMORY;
    REQUIRE(refused > 0);
}

static void probes_shrink_to_what_fits(void **state)
{
    (void)state;
    OK(vramp_pool_set_limit(f.pool, 1024 * MIB));
    begin_relay(40000);
    t.cost = *COST(0, 12 * MIB);
    OK(try_step(vramp_job_plan));
    assert_in_range(DEVICE_REPORT(0).cap_items, 40, 85);
}

static vramp_status fail_probes(const vramp_segment *s)
{
    return s->probe ? vramp_error_set(VRAMP_ERROR_CALLBACK, "no such kernel") : VRAMP_OK;
}

static void any_other_failure_of_a_probe_fails_the_job(void **state)
{
    (void)state;
    begin_relay(50000);
    t.before = fail_probes;
    EXPECT(VRAMP_ERROR_CALLBACK, run_trial());
    SAYS("no such kernel");
    REQUIRE(t.probes == 1 && t.calls == 0);
}

static void a_linear_peak_is_predicted_within_one_percent(void **state)
{
    (void)state;
    static const size_t limits[] = {0, 20 * MIB, 6 * MIB};
    for (size_t i = 0; i < VR_COUNT(limits); i++) {
        begin_relay(ITEMS);
        t.cost = *COST(300000, 123);
        t.options.limit_bytes = limits[i];
        OK(try_step(vramp_job_plan));
        size_t expected = DEVICE_REPORT(0).predicted_peak_bytes;
        OK(vramp_pool_reset_peaks(f.pool));
        OK(run_trial());
        REQUIRE(REPORT.retries == 0);
        assert_in_range(DEVICE_REPORT(0).peak_bytes, expected - expected / 100, expected);
        assert_in_range(stats().peak_live_bytes, expected - expected / 100, expected);
    }
}

static void quadratic_growth_is_noticed(void **state)
{
    (void)state;
    OK(vramp_pool_set_limit(f.pool, 128 * MIB));
    begin_relay(ITEMS);
    t.cost = (vramp_model){.fixed_bytes = 1000, .item_bytes = 50, .square_bytes = 0.5};
    OK(try_step(vramp_job_probe));
    REQUIRE(MODEL.growth == VRAMP_GROWTH_QUADRATIC);
    assert_in_range(predicted(10000), 50000000, 51000000);
    OK(run_trial());
    REQUIRE(REPORT.retries == 0);
}

/* As a transform that pads its length does. */
static vramp_status allocate_a_power_of_two(const vramp_segment *s)
{
    void *block;
    VR_TRY(vramp_pool_alloc(s->pool, (size_t)1024 << vr_log2(s->items), &block));
    return vramp_pool_free(s->pool, block);
}

static void growth_in_steps_errs_on_the_safe_side(void **state)
{
    (void)state;
    OK(vramp_pool_set_limit(f.pool, 30 * MIB));
    begin_relay(ITEMS);
    t.before = allocate_a_power_of_two;
    OK(try_step(vramp_job_probe));
    REQUIRE(MODEL.growth == VRAMP_GROWTH_STEPS);
    /* The largest probe is just short of a step, so a line through it gives about 520 an item. */
    for (size_t items = 8192; items < ITEMS; items *= 2)
        assert_in_range(predicted(items), 800 * items, 4096 * items);
    OK(run_trial());
    REQUIRE(REPORT.retries == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(probes_go_from_100_items_to_a_hundredth_of_the_job),
        TRIAL(probes_stop_at_100000_items),
        TRIAL(a_small_job_just_runs_and_says_so),
        TRIAL(probe_items_has_any_job_probed),
        TRIAL(samples_grow_to_a_segments_size_but_not_past_the_limit),
        TRIAL(a_spike_at_the_first_sight_of_a_size_is_no_cost),
        TRIAL(a_given_cost_replaces_the_probes),
        TRIAL(probing_is_done_once),
        TRIAL(j2_probes_change_nothing_and_leave_nothing),
        TRIAL(a_probe_that_runs_out_of_memory_does_not_fail_the_job),
        TRIAL(probes_shrink_to_what_fits),
        TRIAL(any_other_failure_of_a_probe_fails_the_job),
        TRIAL(a_linear_peak_is_predicted_within_one_percent),
        TRIAL(quadratic_growth_is_noticed),
        TRIAL(growth_in_steps_errs_on_the_safe_side),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
