/* Memory runs short in the middle of a segment, which the job then does again. */
#include "fits.h"

vramp_status real_synchronize(vramp_stream *stream) __asm__("__real_vramp_stream_synchronize");
vramp_status spy_synchronize(vramp_stream *stream) __asm__("__wrap_vramp_stream_synchronize");
vramp_status real_free(vramp_pool *pool, void *block,
                       vramp_stream *stream) __asm__("__real_vramp_pool_free_async");
vramp_status spy_free(vramp_pool *pool, void *block,
                      vramp_stream *stream) __asm__("__wrap_vramp_pool_free_async");

static long calls_left;
static bool free_failed;

static vramp_status fail_in_turn(vramp_status status)
{
    return --calls_left == 0 ? vramp_error_set(VRAMP_ERROR_HOST_MEMORY, "planted") : status;
}

vramp_status spy_synchronize(vramp_stream *stream)
{
    return fail_in_turn(real_synchronize(stream));
}

vramp_status spy_free(vramp_pool *pool, void *block, vramp_stream *stream)
{
    free_failed |= calls_left == 1;
    return fail_in_turn(real_free(pool, block, stream));
}

/* Returns whether there was an nth call. */
static bool fail_call(const fit_settings *settings, long nth, size_t *retries)
{
    const fit_result *whole = fit(settings), *result;
    calls_left = nth;
    free_failed = false;
    vramp_status status = try_fit(settings, &result);
    bool failed = calls_left <= 0;
    calls_left = 0;
    if (free_failed) {
        assert_int_not_equal(status, VRAMP_OK);
        return true;
    }
    OK(status);
    *retries += result->report.retries;
    assert_int_equal(result->iterations, whole->iterations);
    assert_memory_equal(&result->loss, &whole->loss, sizeof whole->loss);
    assert_memory_equal(result->maps->values, whole->maps->values,
                        whole->map_count * got.voxels * sizeof(float));
    return failed;
}

static void a_redone_segment_gives_the_same_bits(void **state)
{
    (void)state;
    BRAIN("r2star", .shape = {5, 6, 12}, .snr = 20);
    for (int variant = 0; variant < 4; variant++) {
        fit_settings settings = fit_defaults(model_named("r2star"), variant ? FIT_ADAM : FIT_MCMC,
                                             variant == 3 ? 21 : 45);
        settings.tv = variant > 1 ? 0.002 : 0;
        settings.max_voxels = variant == 2 ? 0 : got.voxels - 1;
        settings.per_round = 3;
        size_t retries = 0;
        for (long nth = 1; fail_call(&settings, nth, &retries);)
            nth++;
        /* Without total variation, so small a fit on a GPU waits for nothing. */
        assert_true(retries > 0 || (settings.tv == 0 && fits_on_gpu()));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_redone_segment_gives_the_same_bits)};
    fits_open();
    return cmocka_run_group_tests(tests, NULL, fits_close);
}
