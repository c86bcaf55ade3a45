/* What a job concludes from the odd segment, probe or device: none may spoil the rest of it. */
#include "job/trial.h"

#define ITEMS 400000

static vramp_status borrow(const vramp_segment *s, size_t bytes)
{
    void *block;
    VR_TRY(vramp_pool_alloc_async(s->pool, bytes, s->stream, &block));
    return vramp_pool_free_async(s->pool, block, s->stream);
}

static size_t spot;

/* 40 items take a quarter of 16 MiB each. */
static vramp_status dense_spot(const vramp_segment *s)
{
    size_t heavy = vr_subtract(vr_min(s->end_position, spot + 40), vr_max(s->first_position, spot));
    return s->probe ? VRAMP_OK : borrow(s, heavy * (4 * MIB - 100 * KIB) + 1000 * s->items);
}

static void a_dense_spot_does_not_cut_up_the_rest(void **state)
{
    (void)state;
    OK(vramp_pool_set_limit(f.pool, 16 * MIB));
    begin_relay(ITEMS);
    t.before = dense_spot;
    spot = 0;
    OK(run_trial());
    assert_in_range(REPORT.segments, 40, 250);
    assert_in_range(REPORT.retries, 1, 60);
}

static vramp_status twenty_spots(const vramp_segment *s)
{
    size_t heavy = 0;
    for (size_t first = 0; first < ITEMS && !s->probe; first += ITEMS / 20)
        heavy += vr_subtract(vr_min(s->end_position, first + 30), vr_max(s->first_position, first));
    return borrow(s, heavy * 2 * MIB + 10 * s->items);
}

static void nor_do_many_spots(void **state)
{
    (void)state;
    OK(vramp_pool_set_limit(f.pool, 16 * MIB));
    begin_relay(ITEMS);
    t.before = twenty_spots;
    OK(run_trial());
    assert_in_range(REPORT.segments, 20 * 4, 20 * 100);
}

static vramp_status one_item_takes_nearly_all(const vramp_segment *s)
{
    return borrow(s, !s->probe && !s->first_position ? 16 * MIB - 8 * KIB : 0);
}

static void a_peak_that_does_not_recur_is_forgotten(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.options.limit_bytes = 16 * MIB;
    t.options.segments = 200;
    t.before = one_item_takes_nearly_all;
    OK(run_trial());
    assert_in_range(REPORT.segments, 201, 240);
}

static void a_dense_spot_does_not_get_the_next_run_refused(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.options.limit_bytes = 16 * MIB;
    t.options.segments = 400;
    t.before = dense_spot;
    spot = ITEMS - 40;
    OK(run_trial());
    const char *text;
    OK(vramp_job_format(t.job, VRAMP_FORMAT_TEXT, &text));
    REQUIRE(strstr(text, "OVER THE BUDGET") && MODEL.fixed_bytes > 16 * MIB);
    OK(run_trial());
}

static vramp_status refuse_over_1000(const vramp_segment *s)
{
    return s->items > 1000 && !s->probe ? VRAMP_ERROR_DEVICE_MEMORY : VRAMP_OK;
}

static void a_bound_that_no_model_shows_is_learnt(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.before = refuse_over_1000;
    OK(run_trial());
    assert_in_range(REPORT.segments, ITEMS / 1000, ITEMS / 400);
    assert_in_range(REPORT.retries, 9, 40);
}

static vramp_status heavy_after_the_first_round(const vramp_segment *s)
{
    return borrow(s, s->round ? 100 * s->items : 0);
}

static void a_given_cost_is_never_lowered(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.options.rounds = 2;
    t.options.cost = COST(0, 100);
    t.options.limit_bytes = 8 * MIB;
    t.before = heavy_after_the_first_round;
    OK(run_trial());
    assert_in_range(DEVICE_REPORT(0).peak_bytes, 2 * MIB, 8 * MIB);
}

static void a_fixed_cost_near_the_limit_leaves_room_for_rounding(void **state)
{
    (void)state;
    OK(vramp_pool_set_limit(f.pool, 64 * MIB));
    begin_relay(ITEMS);
    t.cost = *COST(60 * MIB, 100);
    OK(run_trial());
    REQUIRE(REPORT.segments > 1 && REPORT.retries == 0);
}

static uintptr_t theirs;

static vramp_status arrive_in_a_probe(const vramp_segment *s)
{
    return s->probe && s->items == ITEMS / 100
               ? VR_DRIVER(&spy.inner, plain_alloc, 256 * MIB, &theirs)
               : VRAMP_OK;
}

static void j1_another_program_during_a_probe_is_no_cost_of_the_callback(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.before = arrive_in_a_probe;
    OK(run_trial());
    REQUIRE(theirs && REPORT.segments == 1 && DEVICE_REPORT(0).predicted_outside_bytes == 0);
    OK(VR_DRIVER(&spy.inner, plain_free, theirs));
}

static void *kept;

static vramp_status keep_for_the_round(const vramp_segment *s)
{
    return s->probe || kept ? VRAMP_OK : vramp_pool_alloc(s->pool, 256 * KIB, &kept);
}

static int free_kept(size_t round)
{
    (void)round;
    NOTE(vramp_pool_free(f.pool, kept) == VRAMP_OK);
    kept = NULL;
    return 0;
}

static void j1_memory_that_was_kept_and_freed_is_the_jobs_again(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.options.rounds = 12;
    t.options.limit_bytes = 2 * MIB;
    t.before = keep_for_the_round;
    t.after_round = free_kept;
    OK(run_trial());
    REQUIRE(DEVICE_REPORT(0).kept_bytes == 0);
    assert_in_range(REPORT.segments, 2, 3 * REPORT.planned_segments);
}

static void a_device_whose_segments_would_be_halo_gets_none(void **state)
{
    (void)state;
    begin_relay(ITEMS);
    t.options.halo[0] = 3000;
    t.cost = *COST(0, 600);
    t.options.cost = &t.cost;
    add_host_device(8 * MIB);
    OK(run_trial());
    REQUIRE(REPORT.segments == 1 && REPORT.planned_items == ITEMS);
}

static void a_few_large_items_are_probed(void **state)
{
    (void)state;
    BEGIN(.shape = {1000}, .limit_bytes = 32 * MIB);
    t.relay = true;
    t.cost = *COST(0, MIB);
    ADD(VRAMP_INPUT, .element_bytes = 64 * KIB + 2 * KIB, .data = sparse_scratch(66 * KIB * 1000));
    OK(try_step(vramp_job_plan));
    REQUIRE(REPORT.basis == VRAMP_BASIS_PROBED && DEVICE_REPORT(0).probes == 3);
    assert_in_range(DEVICE_REPORT(0).cap_items, 20, 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(a_dense_spot_does_not_cut_up_the_rest),
        TRIAL(nor_do_many_spots),
        TRIAL(a_peak_that_does_not_recur_is_forgotten),
        TRIAL(a_dense_spot_does_not_get_the_next_run_refused),
        TRIAL(a_bound_that_no_model_shows_is_learnt),
        TRIAL(a_given_cost_is_never_lowered),
        TRIAL(a_fixed_cost_near_the_limit_leaves_room_for_rounding),
        TRIAL(j1_another_program_during_a_probe_is_no_cost_of_the_callback),
        TRIAL(j1_memory_that_was_kept_and_freed_is_the_jobs_again),
        TRIAL(a_device_whose_segments_would_be_halo_gets_none),
        TRIAL(a_few_large_items_are_probed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
