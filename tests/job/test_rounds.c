/* Several rounds. run_trial checks the state against the number of rounds that finished. */
#include "job/trial.h"

#define SIDE 64
#define STATE_BYTES (SIDE * SIDE * 8)

/* Limits under which all, some and none of the segments can stay on the device. */
static const size_t limits[] = {0, 76 * KIB, 12 * KIB};

static void begin_plane(size_t rounds, size_t halo, size_t limit_bytes)
{
    BEGIN(.shape = {SIDE, SIDE}, .halo = {halo, halo}, .rounds = rounds, .segments = 16,
          .limit_bytes = limit_bytes);
    ADD(VRAMP_INPUT, .element_bytes = 2);
    ADD(VRAMP_OUTPUT, .element_bytes = 2);
    ADD(VRAMP_STATE, .element_bytes = 8);
}

/* What one more round moves, both ways. */
static size_t bytes_a_round(size_t halo, size_t limit_bytes)
{
    size_t bytes[2];
    for (size_t i = 0; i < 2; i++) {
        begin_plane(2 + 2 * i, halo, limit_bytes);
        OK(run_trial());
        bytes[i] = REPORT.bytes_in + REPORT.bytes_out;
        REQUIRE(!limit_bytes || DEVICE_REPORT(0).peak_bytes <= limit_bytes);
    }
    return (bytes[1] - bytes[0]) / 2;
}

static void resident_state_moves_only_its_halos(void **state)
{
    (void)state;
    assert_int_equal(bytes_a_round(0, 0), 0);
    assert_int_equal(REPORT.resident_segments, 16);
    assert_in_range(bytes_a_round(1, 0), 0, STATE_BYTES / 2);
    assert_int_equal(REPORT.resident_segments, 16);
}

static void what_fits_stays_when_not_all_does(void **state)
{
    (void)state;
    size_t streamed = bytes_a_round(1, limits[2]);
    REQUIRE(streamed > STATE_BYTES * 3 / 2);
    assert_in_range(bytes_a_round(1, limits[1]), STATE_BYTES / 4, streamed * 3 / 4);
    assert_in_range(REPORT.resident_segments, 4, REPORT.segments - 1);
}

/* Odd and even, since state changes buffers each round. */
static size_t whole_rounds;

static int stop_early(size_t round)
{
    return round + 1 == whole_rounds;
}

static void the_round_callback_stops_early(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * VR_COUNT(limits); i++) {
        whole_rounds = 1 + i % 2;
        begin_plane(4, 1, limits[i / 2]);
        t.after_round = stop_early;
        OK(run_trial());
        assert_int_equal(REPORT.rounds, whole_rounds);
    }
}

static vramp_status failure;

static vramp_status fail_late_in_a_round(const vramp_segment *s)
{
    if (t.done_items < s->job_items * (4 * whole_rounds + 3) / 4)
        return VRAMP_OK;
    if (failure != VRAMP_ERROR_CANCELLED)
        return failure;
    vramp_job_cancel(t.job);
    return VRAMP_OK;
}

static void after_a_failure_the_state_is_the_last_whole_rounds(void **state)
{
    (void)state;
    static const vramp_status failures[] = {VRAMP_ERROR_CALLBACK, VRAMP_ERROR_CANCELLED,
                                            VRAMP_ERROR_DEVICE_MEMORY};
    for (size_t i = 0; i < 18; i++) {
        failure = failures[i / 6];
        whole_rounds = 1 + i / 3 % 2;
        begin_plane(3, i / 2 % 2, limits[i % 3]);
        t.before = fail_late_in_a_round;
        EXPECT(failure, run_trial());
        assert_int_equal(REPORT.rounds, whole_rounds);
    }
}

static vramp_status refuse_two_in_the_second_round(const vramp_segment *s)
{
    bool large = s->core_items > SIDE * SIDE / 20;
    bool chosen = is_core(&t.options, s, 0) || is_core(&t.options, s, SIDE * SIDE / 2 + SIDE / 2);
    return s->round == 1 && large && chosen ? VRAMP_ERROR_DEVICE_MEMORY : VRAMP_OK;
}

static void a_resident_segment_runs_out_of_memory(void **state)
{
    (void)state;
    for (size_t i = 0; i < 4; i++) {
        begin_plane(4, i % 2, limits[i / 2]);
        t.before = refuse_two_in_the_second_round;
        OK(run_trial());
        REQUIRE(REPORT.retries >= 2);
    }
}

static vramp_status want_most_of_the_pool_later(const vramp_segment *s)
{
    void *block;
    VR_TRY(vramp_pool_alloc(s->pool, s->round ? 10 * MIB : 0, &block));
    return vramp_pool_free(s->pool, block);
}

/* No split makes room for this, but sending the other segments home does. */
static void resident_segments_give_way_to_the_callback(void **state)
{
    (void)state;
    OK(vramp_pool_set_limit(f.pool, 16 * MIB));
    BEGIN(.shape = {4 * KIB}, .halo = {1}, .rounds = 3, .segments = 16);
    t.relay = true;
    t.before = want_most_of_the_pool_later;
    ADD(VRAMP_INPUT, .element_bytes = 768);
    ADD(VRAMP_STATE, .element_bytes = 768);
    OK(run_trial());
    REQUIRE(REPORT.retries > 0);
}

#define ROWS 30
#define COLUMNS 40

/* What is wrong at a box's edge spreads one place inward each time. */
static void relax(uint32_t *cells, size_t rows, size_t columns, size_t iterations)
{
    uint32_t old[ROWS * COLUMNS];
    for (; iterations; iterations--) {
        memcpy(old, cells, rows * columns * sizeof *old);
        for (size_t y = 0, i = 0; y < rows; y++)
            for (size_t x = 0; x < columns; x++, i++)
                cells[i] =
                    3 * old[i] + (x ? 5 * old[i - 1] : 1) + (x + 1 < columns ? 7 * old[i + 1] : 2) +
                    (y ? 11 * old[i - columns] : 3) + (y + 1 < rows ? 13 * old[i + columns] : 4);
    }
}

static vramp_status relax_as_far_as_the_halo(void *context, const vramp_segment *s)
{
    uint32_t cells[ROWS * COLUMNS];
    VR_TRY(vramp_stream_copy(s->stream, cells, s->arrays[0], 4 * s->items));
    relax(cells, s->extent[0], s->extent[1], *(size_t *)context);
    return vramp_stream_copy(s->stream, s->next[0], cells, 4 * s->items);
}

static void a_wide_halo_buys_several_iterations_a_round(void **state)
{
    (void)state;
    uint32_t cells[ROWS * COLUMNS], expected[ROWS * COLUMNS];
    for (size_t i = 0; i < 8; i++) {
        size_t halo = 1 + i / 2;
        for (size_t p = 0; p < VR_COUNT(cells); p++)
            cells[p] = expected[p] = (uint32_t)random_word();
        relax(expected, ROWS, COLUMNS, 12);
        BEGIN(.shape = {ROWS, COLUMNS}, .halo = {halo, halo}, .rounds = 12 / halo, .segments = 6,
              .limit_bytes = i % 2 ? 8 * KIB : 0);
        ADD(VRAMP_STATE, cells, .element_bytes = 4);
        t.options.function = relax_as_far_as_the_halo;
        t.options.context = &halo;
        t.options.after_round = NULL;
        OK(create_job());
        OK(vramp_job_run(t.job));
        assert_memory_equal(cells, expected, sizeof cells);
    }
}

static void devices_exchange_halos(void **state)
{
    (void)state;
    for (size_t i = 0; i < VR_COUNT(limits); i++) {
        begin_plane(3, 2, limits[i]);
        t.options.flags = i % 2 ? VRAMP_JOB_PACKED : 0;
        add_host_device(8 * MIB);
        add_host_device(32 * MIB);
        OK(run_trial());
        REQUIRE(limits[i] || REPORT.resident_segments == REPORT.segments);
    }
}

static void costly_calls_are_not_multiplied_to_make_room_for_residents(void **state)
{
    (void)state;
    size_t segments[2];
    for (size_t costly = 0; costly < 2; costly++) {
        BEGIN(.shape = {100, 100}, .rounds = 2, .limit_bytes = 128 * KIB,
              .call_bytes = costly * MIB);
        ADD(VRAMP_STATE, .element_bytes = 8);
        OK(run_trial());
        REQUIRE((REPORT.resident_segments == 0) == costly);
        segments[costly] = REPORT.segments;
    }
    REQUIRE(segments[1] == 3 && segments[0] > 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(costly_calls_are_not_multiplied_to_make_room_for_residents),
        TRIAL(resident_state_moves_only_its_halos),
        TRIAL(what_fits_stays_when_not_all_does),
        TRIAL(the_round_callback_stops_early),
        TRIAL(after_a_failure_the_state_is_the_last_whole_rounds),
        TRIAL(a_resident_segment_runs_out_of_memory),
        TRIAL(resident_segments_give_way_to_the_callback),
        TRIAL(a_wide_halo_buys_several_iterations_a_round),
        TRIAL(devices_exchange_halos),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
