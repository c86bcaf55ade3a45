/* J6. The arrays are mappings that are hardly touched, so that they take little RAM. */
#include "job/trial.h"

#include <sys/mman.h>
#include <sys/resource.h>

#define POSITIONS (4 * GIB + 64 * MIB)

static const size_t marks[] = {5, 2 * GIB - 1, 2 * GIB, 4 * GIB - 1, 4 * GIB, POSITIONS - 1};
static size_t items_seen, marks_seen;

/* Reading untouched huge pages takes 512 times fewer faults. */
static uint8_t *marked_bytes(void)
{
    if (SANITIZED)
        skip(); /* they would shadow all that is read */
    uint8_t *bytes = sparse_scratch(POSITIONS);
    for (size_t i = 0; i < VR_COUNT(marks); i++)
        bytes[marks[i]] = (uint8_t)(i + 1);
    madvise(bytes, POSITIONS, MADV_HUGEPAGE);
    return bytes;
}

static void run(vramp_segment_fn function, size_t array_count)
{
    for (size_t k = 0; k < array_count; k++)
        t.arrays[k].struct_size = sizeof *t.arrays;
    t.options.array_count = array_count;
    t.options.function = function;
    t.options.after_round = NULL;
    items_seen = marks_seen = 0;
    OK(vramp_job_create(f.pool, &t.options, &t.job));
    OK(vramp_job_run(t.job));
    struct rusage usage;
    REQUIRE(getrusage(RUSAGE_SELF, &usage) == 0);
    assert_in_range((size_t)usage.ru_maxrss * KIB, 1, 256 * MIB);
}

static vramp_status find_marks(void *context, const vramp_segment *s)
{
    (void)context;
    const uint8_t *bytes = s->arrays[0];
    for (size_t i = 0; !s->probe && i < VR_COUNT(marks); i++)
        marks_seen += is_core(&t.options, s, marks[i]) && bytes[marks[i] - s->origin[0]] == i + 1;
    items_seen += s->probe ? 0 : s->core_items;
    return VRAMP_OK;
}

static void j6_more_than_2_to_the_32_items_are_run(void **state)
{
    (void)state;
    BEGIN(.shape = {POSITIONS}, .limit_bytes = 16 * MIB, .threads = 2);
    t.arrays[0] = (vramp_array){.role = VRAMP_INPUT, marked_bytes(), 1, .bytes = POSITIONS};
    run(find_marks, 1);
    REQUIRE(items_seen == POSITIONS && marks_seen == VR_COUNT(marks));
    REQUIRE(REPORT.items == POSITIONS && REPORT.bytes_in == POSITIONS);
}

static vramp_status add_positions(void *context, const vramp_segment *s)
{
    (void)context;
    const uint64_t *in = s->arrays[0];
    uint64_t *out = s->arrays[1];
    for (size_t i = 0; i < s->items; i++)
        out[i] = in[i] + (s->positions ? s->positions[i]
                                       : position_in(&t.options, s->origin, s->extent, i));
    return VRAMP_OK;
}

static void j6_arrays_over_4_gib_under_a_sparse_mask(void **state)
{
    (void)state;
    for (uint64_t flags = 0; flags <= VRAMP_JOB_PACKED; flags++) {
        /* One packed segment would do, but walking its box takes many seconds. */
        BEGIN(.shape = {POSITIONS / MIB, KIB, KIB}, .halo = {0, 1, 1}, .flags = flags,
              .max_extent = {1, 64, 64});
        t.options.mask = marked_bytes();
        uint64_t *in = sparse_scratch(8 * POSITIONS), *out = sparse_scratch(8 * POSITIONS);
        for (size_t i = 0; i < VR_COUNT(marks); i++)
            in[marks[i]] = 1000 + i;
        t.arrays[0] = (vramp_array){.role = VRAMP_INPUT, in, .element_bytes = 8};
        t.arrays[1] = (vramp_array){.role = VRAMP_OUTPUT, out, .element_bytes = 8};
        run(add_positions, 2);
        for (size_t i = 0; i < VR_COUNT(marks); i++)
            assert_int_equal(out[marks[i]], 1000 + i + marks[i]);
        REQUIRE(REPORT.items == VR_COUNT(marks) && out[0] == 0 && out[4 * GIB + 1] == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(j6_more_than_2_to_the_32_items_are_run),
        TRIAL(j6_arrays_over_4_gib_under_a_sparse_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
