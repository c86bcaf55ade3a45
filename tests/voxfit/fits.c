#include "fits.h"

#include "fit/models.h"

#include <stdlib.h>
#include <string.h>

static vramp_device *device;
static vramp_device_info info = {.struct_size = sizeof info};
static vramp_pool *pool;
static fit_result results[2];
static float *truth;

void fits_open(void)
{
    const char *name = getenv("VRAMP_TEST_DEVICE");
    vramp_device_options options = {sizeof options, .name = name ? name : "host"};
    vramp_status status = vramp_device_open(&options, &device);
    if (status == VRAMP_OK && vramp_device_query(device, &info) == VRAMP_OK &&
        vramp_pool_create(device, NULL, &pool) == VRAMP_OK)
        return;
    printf("%s\n", vramp_error_message());
    exit(status == VRAMP_ERROR_NO_DEVICE || status == VRAMP_ERROR_NO_DRIVER ? SKIPPED
                                                                            : EXIT_FAILURE);
}

int fits_close(void **state)
{
    (void)state;
    fit_result_free(&results[0]);
    fit_result_free(&results[1]);
    scan_free(&got);
    free(truth);
    vramp_status status = vramp_pool_destroy(pool);
    vramp_device_close(device);
    return status != VRAMP_OK;
}

bool fits_on_gpu(void)
{
    return info.backend == VRAMP_BACKEND_CUDA;
}

const voxfit_model *model_named(const char *name)
{
    const voxfit_model *model = NULL;
    OK(model_find(name, &model));
    return model;
}

const float *make_brain(phantom brain, const char *te)
{
    const voxfit_model *model = brain.model;
    const protocol_options protocol = {te ? te : model->protocol.te, model->protocol.tr,
                                       model->protocol.flip, NULL};
    voxfit_point *points;
    OK(protocol_invent(&protocol, model->needs, &points, &brain.count));
    brain.points = points;
    scan_free(&got);
    free(truth);
    OK(phantom_scan(&brain, &got, &truth));
    free(points);
    return truth;
}

void keep_voxels(bool (*keep)(size_t position))
{
    size_t positions = geometry_positions(&got.grid), from = 0, to = 0;
    for (size_t volume = 0; volume < got.count; volume++)
        for (size_t i = 0; i < positions; from += got.mask[i++])
            if (got.mask[i] && keep(i))
                got.signal[to++] = got.signal[from];
    got.voxels = 0;
    for (size_t i = 0; i < positions; i++) {
        got.mask[i] &= keep(i);
        got.voxels += got.mask[i];
    }
}

vramp_status try_fit(const fit_settings *settings, const fit_result **out)
{
    static size_t turn;
    fit_result *result = &results[turn++ % 2];
    fit_result_free(result);
    *out = result;
    return fit_run(pool, &info, &got, settings, NULL, result);
}

const fit_result *fit(const fit_settings *settings)
{
    const fit_result *result;
    OK(try_fit(settings, &result));
    return result;
}

double rms_difference(const float *a, const float *b)
{
    double squares = 0;
    for (size_t i = 0; i < got.voxels; i++)
        squares += pow((double)a[i] - b[i], 2);
    return sqrt(squares / (double)got.voxels);
}

/* The sum of squares that the best M0 explains. */
static double explained(size_t voxel, double rate, double *m0)
{
    double product = 0, square = 0;
    for (size_t i = 0; i < got.count; i++) {
        double decay = exp(-rate * got.points[i].te);
        product += decay * got.signal[i * got.voxels + voxel];
        square += decay * decay;
    }
    *m0 = product / square;
    return product * *m0;
}

double share_like_least_squares(const fit_result *result)
{
    size_t unbounded = 0, alike = 0;
    for (size_t voxel = 0; voxel < got.voxels; voxel++) {
        double low = 0, high = 500, m0 = 0;
        while (high - low > 1e-4) {
            double middle = (low + high) / 2;
            bool rises = explained(voxel, middle + 1e-5, &m0) > explained(voxel, middle, &m0);
            *(rises ? &low : &high) = middle;
        }
        if (low == 0 || high == 500)
            continue;
        unbounded++;
        alike += fabs(result->maps[0].values[voxel] / low - 1) < 0.01 &&
                 fabs(result->maps[1].values[voxel] / m0 - 1) < 0.01;
    }
    assert_true(unbounded > got.voxels / 2);
    return (double)alike / (double)unbounded;
}
