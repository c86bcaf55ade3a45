/* The same bits however a fit is split. */
#include "fits.h"

#include "mix.h"

#include <stdlib.h>
#include <string.h>

static uint64_t seed, holes;

static size_t below(size_t bound)
{
    size_t drawn = mix_bits(seed) % bound;
    seed += MIX_STEP;
    return drawn;
}

static bool is_no_hole(size_t position)
{
    return mix_bits(seed + position) % 8 >= holes;
}

/* Returns the split fit. */
static const fit_result *assert_same_bits(fit_settings split)
{
    fit_settings settings = split;
    settings.max_voxels = settings.limit_bytes = settings.per_round = 0;
    const fit_result *whole = fit(&settings), *parts = fit(&split);
    assert_int_equal(whole->report.segments, 1);
    assert_int_equal(fit_count_failed(whole, got.voxels), 0);
    assert_int_equal(parts->iterations, whole->iterations);
    assert_int_equal(parts->unconverged, whole->unconverged);
    assert_memory_equal(&parts->loss, &whole->loss, sizeof whole->loss);
    assert_memory_equal(parts->maps->values, whole->maps->values,
                        whole->map_count * got.voxels * sizeof(float));
    size_t cores = 0, i;
    const json_t *segment;
    json_array_foreach (parts->segments, i, segment) {
        cores += count_at(segment, "items");
        if (split.max_voxels)
            assert_in_range(count_at(segment, "items") + count_at(segment, "halo_items"), 1,
                            split.max_voxels);
    }
    assert_int_equal(cores, got.voxels);
    return parts;
}

static void over_models_solvers_masks_and_splits(void **state)
{
    (void)state;
    static const char *const models[] = {"r2star", "r1r2star", "r2star", "mwi"};
    /* Five trials have each model and each solver, and so all the threads. */
    for (seed = 1; seed <= (THREAD_SANITIZED ? 5 : 24);) {
        uint64_t trial = seed;
        const char *model = models[trial % 4];
        BRAIN(model, .shape = {9 + below(6), 9 + below(6), 9 + below(6)}, .snr = 20, .seed = trial);
        holes = below(3);
        keep_voxels(is_no_hole);
        fit_settings settings =
            fit_defaults(model_named(model), trial % 5 ? FIT_ADAM : FIT_MCMC, 21 + below(25));
        settings.l1 = below(4) == 0;
        settings.tv = trial % 5 > 1 ? 0.003 : 0;
        settings.tv_axes = below(3) ? 3 : 2;
        settings.per_round = below(3);
        settings.max_voxels = (settings.per_round == 2 ? 125 : 40) + below(got.voxels / 8);
        size_t segments = assert_same_bits(settings)->report.segments;
        assert_true(segments > 1 || got.voxels <= settings.max_voxels);
        seed = trial + 1;
    }
}

static void with_the_stopping_test(void **state)
{
    (void)state;
    BRAIN("r2star", .shape = {8, 9, 30}, .snr = 20);
    fit_settings settings = fit_defaults(model_named("r2star"), FIT_ADAM, 0);
    settings.max_voxels = got.voxels - 1;
    for (uint32_t halo = 0; halo <= 7; halo += 7) { /* which does not divide the checks' interval */
        settings.per_round = halo;
        settings.tv = halo ? 0.002 : 0;
        const fit_result *result = assert_same_bits(settings);
        assert_in_range(result->iterations, 100, settings.iterations - 1);
        assert_true(result->report.segments > 1);
    }
}

static void with_an_estimate_of_the_noise(void **state)
{
    (void)state;
    make_brain((phantom){.model = model_named("r2star"), .shape = {9, 10, 9}}, "4,8,12ms");
    fit_settings settings = fit_defaults(model_named("r2star"), FIT_MCMC, 22);
    settings.limit_bytes = 16 << 10;
    const fit_result *result = assert_same_bits(settings);
    assert_true(result->noise > 0 && result->report.segments > 1);
}

static void under_a_limit(void **state)
{
    (void)state;
    BRAIN("r2star", .shape = {24, 28, 23}, .snr = 20);
    for (int variant = 0; variant < 4; variant++) {
        fit_settings settings =
            fit_defaults(model_named("r2star"), variant ? FIT_ADAM : FIT_MCMC, 22);
        settings.tv = variant > 1 ? 0.002 : 0;
        settings.limit_bytes = (size_t)(variant == 3 ? 24 : 128)
                               << 10; /* too few for whole lines */
        const fit_result *result = assert_same_bits(settings);
        assert_true(result->report.segments > 1);
        const json_t *device = json_array_get(json_object_get(result->memory, "devices"), 0);
        assert_in_range(count_at(device, "peak_bytes"), 1, settings.limit_bytes);
    }
}

static void make_box(size_t x, size_t y, size_t z)
{
    BRAIN("r2star", .shape = {7, 8, 7});
    got.voxels = x * y * z;
    memcpy(got.grid.shape, (size_t[]){x, y, z}, sizeof got.grid.shape);
    free(got.mask);
    free(got.signal);
    got.mask = malloc(got.voxels);
    got.signal = calloc(got.voxels * got.count, sizeof *got.signal);
    memset(got.mask, 1, got.voxels);
    for (size_t echo = 0; echo < got.count; echo++)
        for (size_t i = 0; i < got.voxels; i++)
            got.signal[echo * got.voxels + i] = (float)(1000 - echo * 80 + below(100));
}

/* The mask reaches the edges. The last grid is too wide for links. */
static void on_full_and_flat_grids(void **state)
{
    (void)state;
    static const size_t shapes[][3] = {{6, 5, 4}, {1, 9, 8}, {9, 1, 8}, {40, 2, 1}, {2048, 2, 1}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        make_box(shapes[i][0], shapes[i][1], shapes[i][2]);
        fit_settings settings = fit_defaults(model_named("r2star"), FIT_ADAM, 5);
        settings.tv = 0.01;
        settings.max_voxels = got.voxels / 2;
        assert_true(assert_same_bits(settings)->report.segments > 1);
    }
}

static void a_split_that_cannot_be_is_refused(void **state)
{
    (void)state;
    make_box(5, 5, 5);
    fit_settings settings = fit_defaults(model_named("r2star"), FIT_ADAM, 5);
    const fit_result *result;
    settings.tv = 0.01;
    settings.max_voxels = 5;
    REFUSED(try_fit(&settings, &result), "--max-voxels is 5", "at least 27");
    settings.tv_axes = 2;
    REFUSED(try_fit(&settings, &result), "--max-voxels is 5", "at least 9");
    settings.max_voxels = 0;
    settings.limit_bytes = 1000;
    assert_int_equal(try_fit(&settings, &result), VRAMP_ERROR_OVER_LIMIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(over_models_solvers_masks_and_splits),
        cmocka_unit_test(with_the_stopping_test),
        cmocka_unit_test(with_an_estimate_of_the_noise),
        cmocka_unit_test(under_a_limit),
        cmocka_unit_test(on_full_and_flat_grids),
        cmocka_unit_test(a_split_that_cannot_be_is_refused),
    };
    fits_open();
    return cmocka_run_group_tests(tests, NULL, fits_close);
}
