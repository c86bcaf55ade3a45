/* What comes back to the host, and when: state in a job of one round, and outputs over several. */
#include "job/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ROW (64 * KIB)

static uint8_t *rows;
static size_t failing_row, most_resident;
static bool starving; /* of host memory, from the first callback on */

static size_t resident_bytes(void)
{
    char line[128], *second;
    FILE *file = fopen("/proc/self/statm", "r");
    REQUIRE(file && fgets(line, sizeof line, file));
    fclose(file);
    REQUIRE(strtoul(line, &second, 10) > 0);
    return strtoul(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

/* The first byte of each row becomes the sum of those above and below it. */
static vramp_status add_rows(void *context, const vramp_segment *s)
{
    (void)context;
    const uint8_t *in = s->arrays[0];
    uint8_t *next = s->next[0];
    if (!s->probe && failing_row - s->core_origin[0] < s->core_extent[0])
        return VRAMP_ERROR_CALLBACK;
    for (size_t i = 0; i < s->items; i++)
        next[i * ROW] = (i ? in[(i - 1) * ROW] : 0) + (i + 1 < s->items ? in[(i + 1) * ROW] : 0);
    most_resident = vr_max(most_resident, resident_bytes());
    if (starving && !s->first_position)
        spy_inject_anywhere((spy_fault){.nth = 1, .for_good = true});
    return VRAMP_OK;
}

static vramp_status run_rows(size_t count)
{
    vramp_array array = {sizeof array, VRAMP_STATE, rows, .element_bytes = ROW};
    vramp_job_options options = {sizeof options,  .dimensions = 1,      .shape = {count},
                                 .halo = {1},     .arrays = &array,     .array_count = 1,
                                 .max_items = 34, .function = add_rows, .threads = 1};
    OK(vramp_job_create(f.pool, &options, &t.job));
    return vramp_job_run(t.job);
}

static void fill_rows(size_t count)
{
    rows = sparse_scratch(count * ROW);
    memset(rows, 1, count * ROW);
}

static void one_round_needs_no_second_copy_of_state(void **state)
{
    (void)state;
    if (SANITIZED)
        skip(); /* their shadow memory would be counted */
    fill_rows(2048);
    failing_row = SIZE_MAX;
    size_t before = most_resident = resident_bytes();
    OK(run_rows(2048));
    for (size_t i = 0; i < 2048; i++)
        REQUIRE(rows[i * ROW] == (i > 0) + (i < 2047));
    assert_in_range(most_resident - before, 1, 2048 * ROW / 3);
}

static vramp_status measure(void *context, const vramp_segment *s)
{
    (void)context;
    (void)s;
    most_resident = vr_max(most_resident, resident_bytes());
    return VRAMP_OK;
}

/* Its borders lie on nearly every page. */
static void nor_does_a_volume(void **state)
{
    (void)state;
    if (SANITIZED)
        skip();
    fill_rows(2048);
    vramp_array array = {sizeof array, VRAMP_STATE, rows, .element_bytes = 4};
    vramp_job_options options = {sizeof options,      .dimensions = 3,     .shape = {256, 512, 256},
                                 .halo = {1, 1, 1},   .arrays = &array,    .array_count = 1,
                                 .max_items = 300000, .function = measure, .threads = 1};
    size_t before = most_resident = resident_bytes();
    OK(vramp_job_create(f.pool, &options, &t.job));
    OK(vramp_job_run(t.job));
    assert_in_range(most_resident - before, 1, 2048 * ROW / 3);
}

static int check_rows(void *finished, const vramp_segment *s)
{
    *(size_t *)finished += s->finished ? s->core_items : 0;
    for (size_t i = vr_max(s->first_position, 1); i < s->end_position; i++)
        REQUIRE(rows[i * ROW] == (s->finished ? 2 : 1));
    return 0;
}

static void j7_after_a_failure_the_walk_tells_which_state_is_new(void **state)
{
    (void)state;
    size_t finished = 0;
    fill_rows(200);
    failing_row = 120;
    EXPECT(VRAMP_ERROR_CALLBACK, run_rows(200));
    OK(vramp_job_walk(t.job, check_rows, &finished));
    assert_in_range(finished, 120 - 34, 120);
}

static void j7_a_segment_that_could_not_be_stored_is_not_finished(void **state)
{
    (void)state;
    fill_rows(200);
    failing_row = SIZE_MAX;
    starving = true;
    vramp_status status = run_rows(200);
    starving = false;
    spy_heal();
    REQUIRE(status == VRAMP_ERROR_HOST_MEMORY);
    size_t finished = 0;
    OK(vramp_job_walk(t.job, check_rows, &finished));
    REQUIRE(finished == 0);
}

static void outputs_come_back_only_from_a_round_that_may_be_the_last(void **state)
{
    (void)state;
    begin_relay(100000);
    t.options.rounds = 5;
    t.options.segments = 4;
    t.options.flags = VRAMP_JOB_UNMANAGED;
    t.options.after_round = NULL;
    OK(create_job());
    OK(vramp_job_run(t.job));
    REQUIRE(memcmp(t.arrays[0].data, t.arrays[1].data, 4 * 100000) == 0);
    REQUIRE(REPORT.resident_segments == 0 && REPORT.bytes_out == 4 * 100000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(one_round_needs_no_second_copy_of_state),
        TRIAL(nor_does_a_volume),
        TRIAL(j7_a_segment_that_could_not_be_stored_is_not_finished),
        TRIAL(j7_after_a_failure_the_walk_tells_which_state_is_new),
        TRIAL(outputs_come_back_only_from_a_round_that_may_be_the_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
