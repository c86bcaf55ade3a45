/* The library's own kernels, and the other operations that jobs rely on, on both backends. */
#include "support/fixture.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DO(op, ...) VR_DRIVER(&spy.inner, op, __VA_ARGS__)

static void *upload(const void *data, size_t bytes)
{
    void *block = alloc_on(bytes, f.a);
    OK(vramp_stream_copy(f.a, block, data, bytes));
    return block;
}

static void download(void *data, void *block, size_t bytes)
{
    OK(vramp_stream_copy(f.a, data, block, bytes));
    OK(vramp_stream_synchronize(f.a));
    free_on(block, f.a);
}

/* The pointers of `terms` are to host memory. */
static vr_tally tally_on_device(vr_terms terms)
{
    vr_tally part = {0}, all = {0};
    void *data = upload(terms.data, (terms.count - 1) * terms.stride + terms.element_bytes);
    void *kinds = terms.kinds ? upload(terms.kinds, terms.count) : NULL;
    terms.tally = upload(&part, sizeof part);
    terms.data = data;
    terms.kinds = kinds;
    OK(DO(tally, f.a->handle, &terms));
    download(&part, terms.tally, sizeof part);
    free_on(data, f.a);
    free_on(kinds, f.a);
    vr_tally_merge(&all, &part);
    return all;
}

static bool same(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void totals_are_rounded_once(void **state)
{
    (void)state;
    static const struct {
        double terms[4], sum, least, most;
    } cases[] = {
        {{1e300, 1, -1e300, 0x1p-52}, 1 + 0x1p-52, -1e300, 1e300},
        {{1, 0x1p-53, 0, 0}, 1, 0, 1}, /* a tie, to even */
        {{1 + 0x1p-52, 0x1p-53, 0, 0}, 1 + 0x1p-51, 0, 1 + 0x1p-52},
        {{1, 0x1p-53, 0x1p-1074, 0}, 1 + 0x1p-52, 0, 1}, /* just past a tie */
        {{-1, -0x1p-53, -0x1p-1074, -1e-320}, -1 - 0x1p-52, -1, -0x1p-1074},
        {{2 - 0x1p-52, 0x1p-53, 0, 0}, 2, 0, 2 - 0x1p-52},
        {{0x1p-1074, 0x1p-1074, DBL_MIN, -DBL_MIN}, 0x1p-1073, -DBL_MIN, DBL_MIN},
        {{DBL_MAX, DBL_MAX, -DBL_MAX, 1}, DBL_MAX, -DBL_MAX, DBL_MAX},
        {{DBL_MAX, DBL_MAX, 0, 0}, INFINITY, 0, DBL_MAX},
        {{-0.0, 0, 5, -5}, 0, -5, 5},
        {{0, -0.0, 0, 0}, 0, -0.0, 0},
        {{-INFINITY, DBL_MAX, DBL_MAX, DBL_MAX}, -INFINITY, -INFINITY, DBL_MAX},
        {{INFINITY, -INFINITY, 0, 0}, NAN, -INFINITY, INFINITY},
        {{1, NAN, 2, 3}, NAN, NAN, NAN},
        {{1, -NAN, 2, 3}, NAN, NAN, NAN},
    };
    open_pool(0, 0);
    for (size_t i = 0; i < VR_COUNT(cases); i++) {
        vr_tally t = tally_on_device((vr_terms){NULL, cases[i].terms, NULL, 4, 8, 8, 0});
        if (!same(vr_tally_sum(&t), cases[i].sum) || !same(vr_tally_least(&t), cases[i].least) ||
            !same(vr_tally_most(&t), cases[i].most))
            fail_msg("case %zu gives %a, %a, %a", i, vr_tally_sum(&t), vr_tally_least(&t),
                     vr_tally_most(&t));
    }
    vr_tally none = tally_on_device((vr_terms){NULL, &(double){1}, &(uint8_t){1}, 1, 8, 8, 0});
    REQUIRE(same(vr_tally_sum(&none), 0) && vr_tally_least(&none) == INFINITY &&
            vr_tally_most(&none) == -INFINITY);
}

/* The terms are integers of up to 100 bits, which the compiler can add and round too. */
static void a_long_sum_equals_the_sum_in_integers(void **state)
{
    (void)state;
    enum {
        COUNT = 200001
    };
    static float terms[COUNT][3];
    static uint8_t kinds[COUNT];
    __extension__ __int128 exact = 0;
    float most = 0;
    uint64_t seed = 7;
    for (size_t i = 0; i < COUNT; i++) {
        __extension__ __int128 term = (int64_t)random_below(&seed, 1 << 24) - (1 << 23);
        term *= (int64_t)1 << random_below(&seed, 39);
        term *= (int64_t)1 << random_below(&seed, 39);
        terms[i][0] = terms[i][2] = NAN;
        terms[i][1] = (float)term;
        kinds[i] = (uint8_t)random_below(&seed, 3);
        exact += kinds[i] == 2 ? term : 0;
        most = kinds[i] == 2 && terms[i][1] > most ? terms[i][1] : most;
    }
    open_pool(0, 0);
    vr_tally t = tally_on_device((vr_terms){NULL, &terms[0][1], kinds, COUNT, sizeof *terms, 4, 0});
    REQUIRE(vr_tally_sum(&t) == (double)exact && vr_tally_most(&t) == most);
}

static void restore_copies_what_is_outside_the_mask(void **state)
{
    (void)state;
    enum {
        COUNT = 1001,
        SIZE = 3,
        PLANES = 2
    };
    uint8_t kinds[COUNT], to[PLANES][COUNT][SIZE], from[sizeof to];
    uint64_t seed = 8;
    for (size_t i = 0; i < COUNT; i++)
        kinds[i] = (uint8_t)random_below(&seed, 3);
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(i % 255 + 1);
    memset(to, 0, sizeof to);
    open_pool(0, 0);
    vr_restore what = {upload(to, sizeof to),
                       upload(from, sizeof from),
                       upload(kinds, COUNT),
                       COUNT,
                       SIZE,
                       PLANES};
    OK(DO(restore, f.a->handle, &what));
    download(to, what.to, sizeof to);
    for (size_t i = 0; i < sizeof from; i++)
        REQUIRE(((uint8_t *)to)[i] == (kinds[i / SIZE % COUNT] ? 0 : from[i]));
}

static vr_memory_kind kind_of(const void *memory, size_t bytes)
{
    vr_memory_kind kind;
    OK(DO(memory_kind, memory, bytes, &kind));
    return kind;
}

static void memory_is_pinned_only_within_one_range(void **state)
{
    (void)state;
    char *memory = aligned_alloc(64 * KIB, 3 * MIB);
    REQUIRE(memory);
    REQUIRE(kind_of(memory, MIB) == VR_MEMORY_ORDINARY);
    OK(DO(pin, memory, MIB));
    OK(DO(pin, memory + MIB, MIB));
    REQUIRE(kind_of(memory + 5, MIB - 5) == VR_MEMORY_PINNED);
    REQUIRE(kind_of(memory + 5, MIB) == VR_MEMORY_ORDINARY);
    REQUIRE(kind_of(memory + MIB, MIB + 1) == VR_MEMORY_ORDINARY);
    OK(DO(unpin, memory));
    OK(DO(unpin, memory + MIB));
    REQUIRE(kind_of(memory, MIB) == VR_MEMORY_ORDINARY);
    REQUIRE(kind_of(f.differs, 4) == VR_MEMORY_PINNED);
    open_pool(0, 0);
    REQUIRE(kind_of(alloc_on(MIB, NULL), MIB) == VR_MEMORY_DEVICE);
    free(memory);
}

static void timers_measure_the_stream_and_not_the_host(void **state)
{
    (void)state;
    void *timers[3];
    double held = 0, after = 0;
    for (size_t i = 0; i < 3; i++)
        OK(DO(timer_create, &timers[i]));
    OK(DO(event_record, timers[0], f.a->handle));
    OK(DO(event_synchronize, timers[0]));
    hold *h = hold_stream(f.a);
    OK(DO(event_record, timers[1], f.a->handle));
    OK(DO(event_record, timers[2], f.a->handle));
    EXPECT(VRAMP_ERROR_DRIVER, DO(timer_read, timers[0], timers[1], &held));
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    hold_release(h);
    OK(DO(event_synchronize, timers[2]));
    OK(DO(timer_read, timers[0], timers[1], &held));
    OK(DO(timer_read, timers[1], timers[2], &after));
    REQUIRE(held >= 0.019 && after >= 0);
    for (size_t i = 0; i < 3; i++)
        OK(DO(event_destroy, timers[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(totals_are_rounded_once),
        TEST(a_long_sum_equals_the_sum_in_integers),
        TEST(restore_copies_what_is_outside_the_mask),
        TEST(memory_is_pinned_only_within_one_range),
        TEST(timers_measure_the_stream_and_not_the_host),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
