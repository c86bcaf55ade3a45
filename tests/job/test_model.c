/* Fitting models to samples, and correcting them. */
#include "job/model.h"
#include "support/fixture.h"

#include <math.h>

#define FAR 50000000

static const size_t sizes[] = {3077, 94, 100000, 539, 17543};

static vramp_model fit(size_t (*cost)(size_t))
{
    size_t bytes[VR_COUNT(sizes)];
    for (size_t i = 0; i < VR_COUNT(sizes); i++)
        bytes[i] = cost(sizes[i]);
    vramp_model model = {.struct_size = sizeof model};
    OK(vramp_model_fit(sizes, bytes, VR_COUNT(sizes), &model));
    for (size_t i = 0; i < VR_COUNT(sizes); i++)
        REQUIRE(vr_model_predict(&model, sizes[i]) >= bytes[i]);
    return model;
}

static double excess(const vramp_model *model, size_t (*cost)(size_t), size_t items)
{
    size_t bytes = 0;
    OK(vramp_model_predict(model, items, &bytes));
    return (double)bytes / (double)cost(items);
}

static size_t line(size_t n)
{
    return 3 * MIB + 12 * n;
}

static size_t padded_line(size_t n)
{
    return vr_round_up(4 * n, 256) + vr_round_up(8 * n, 512) + vr_divide_up(n, 256) * 4;
}

static size_t faint_square(size_t n)
{
    return 100 * n + n * n / 100000;
}

static size_t square(size_t n)
{
    return 1000 + n * n;
}

static size_t powers_of_two(size_t n)
{
    return (size_t)32 << vr_log2(n);
}

static size_t mebibytes(size_t n)
{
    return vr_round_up(100 * n, MIB);
}

static size_t n_log_n(size_t n)
{
    return 8 * n * vr_log2(n);
}

/* For the core alone, of a cube with a halo of 1. */
static size_t core_only(size_t n)
{
    size_t side = 1;
    while (side * side * side < n)
        side++;
    return 100 * n * (side - 2) / side * (side - 2) / side * (side - 2) / side;
}

static void lines_and_parabolas_are_carried_far(void **state)
{
    (void)state;
    size_t (*const costs[])(size_t) = {line, padded_line, faint_square, square};
    for (size_t i = 0; i < VR_COUNT(costs); i++) {
        vramp_model model = fit(costs[i]);
        REQUIRE(model.growth == (i < 2 ? VRAMP_GROWTH_LINEAR : VRAMP_GROWTH_QUADRATIC));
        REQUIRE(fabs(excess(&model, costs[i], FAR) - 1) < 0.005);
    }
}

static void uneven_growth_errs_on_the_safe_side_but_not_wildly(void **state)
{
    (void)state;
    size_t (*const costs[])(size_t) = {powers_of_two, mebibytes, n_log_n, core_only};
    for (size_t i = 0; i < VR_COUNT(costs); i++) {
        vramp_model model = fit(costs[i]);
        REQUIRE(model.growth == VRAMP_GROWTH_STEPS);
        for (size_t items = 200000; items < FAR; items += items / 7)
            REQUIRE(excess(&model, costs[i], items) >= 1 && excess(&model, costs[i], items) < 3);
    }
}

static void a_finished_segment_takes_the_margin_away(void **state)
{
    (void)state;
    vr_estimate estimate = {0};
    for (size_t i = 0; i < VR_COUNT(sizes); i++)
        vr_estimate_add(&estimate, sizes[i], mebibytes(sizes[i]));
    REQUIRE(excess(&estimate.model, mebibytes, FAR) > 1.5);
    vr_estimate_add(&estimate, FAR, mebibytes(FAR));
    REQUIRE(excess(&estimate.model, mebibytes, FAR) < 1.001);
    REQUIRE(fabs(excess(&estimate.model, mebibytes, FAR / 2) - 1) < 0.001);
}

static void a_given_model_is_raised_and_never_lowered(void **state)
{
    (void)state;
    for (size_t guess = 6; guess <= 24; guess *= 2) {
        vramp_model given = {sizeof given, 3 * MIB, .item_bytes = (double)guess};
        vr_estimate estimate = {.model = given, .given = given};
        vr_estimate_add(&estimate, 1000000, line(1000000));
        REQUIRE(vr_model_predict(&estimate.model, 300000) == 3 * MIB + vr_max(guess, 12) * 300000);
    }
    vramp_model given = {sizeof given, .square_bytes = 1};
    vr_estimate estimate = {.model = given, .given = given};
    vr_estimate_add(&estimate, 1000, square(1000));
    REQUIRE(vr_model_predict(&estimate.model, 20000) >= square(20000));
}

static void samples_of_one_size_give_a_line_through_zero(void **state)
{
    (void)state;
    vramp_model model = {.struct_size = sizeof model};
    size_t bytes = 0;
    OK(vramp_model_fit((size_t[]){100, 100, 101}, (size_t[]){700, 900, 909}, 3, &model));
    REQUIRE(model.fixed_bytes == 0 && model.item_bytes == 9 && model.measured_items == 101);
    OK(vramp_model_predict(&model, SIZE_MAX, &bytes));
    REQUIRE(bytes == SIZE_MAX);
}

static void bad_models_are_refused(void **state)
{
    (void)state;
    vramp_model model = {.struct_size = sizeof model, .item_bytes = NAN};
    size_t bytes = 0;
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_model_predict(&model, 1, &bytes));
    SAYS("item_bytes");
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_model_fit(&bytes, &bytes, 0, &model));
    SAYS("count");
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_model_fit(&bytes, NULL, 1, &model));
    SAYS("bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_and_parabolas_are_carried_far),
        cmocka_unit_test(uneven_growth_errs_on_the_safe_side_but_not_wildly),
        cmocka_unit_test(a_finished_segment_takes_the_margin_away),
        cmocka_unit_test(a_given_model_is_raised_and_never_lowered),
        cmocka_unit_test(samples_of_one_size_give_a_line_through_zero),
        cmocka_unit_test(bad_models_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
