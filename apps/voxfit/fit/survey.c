#include "fit/survey.h"

#include "base/sort.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum {
    PEAK_SAMPLES = 1024,
    NOISE_SAMPLES = 8192
};

/* Of the typical signal. The background's noise is not Gaussian, and looks smaller. */
#define LEAST_BRIGHT 0.25F

static size_t sample_size(const scan *input, size_t most)
{
    return input->voxels < most ? input->voxels : most;
}

/* By the golden ratio, since an even stride could fall in step with the rows. */
static size_t sampled_voxel(const scan *input, size_t i, size_t size)
{
    double place = fmod((double)i * 0.6180339887498949, 1);
    return size == input->voxels ? i : (size_t)(place * (double)input->voxels);
}

static float peak_of(const scan *input, size_t voxel)
{
    float peak = FLT_MIN;
    for (size_t volume = 0; volume < input->count; volume++)
        peak = fmaxf(peak, fabsf(input->signal[volume * input->voxels + voxel]));
    return peak;
}

float survey_peak(const scan *input)
{
    float peaks[PEAK_SAMPLES];
    size_t size = sample_size(input, PEAK_SAMPLES);
    for (size_t i = 0; i < size; i++)
        peaks[i] = peak_of(input, sampled_voxel(input, i, size));
    sort_floats(peaks, size);
    return peaks[size * 9 / 10];
}

/* The sample's bright voxels, as a scan of one line that borrows the input's points. */
static vramp_status take_sample(const scan *input, float typical, scan *out)
{
    size_t voxels[NOISE_SAMPLES] = {0}, count = 0, size = sample_size(input, NOISE_SAMPLES);
    for (size_t i = 0; i < size; i++) {
        voxels[count] = sampled_voxel(input, i, size);
        count += peak_of(input, voxels[count]) >= LEAST_BRIGHT * typical;
    }
    /* The typical voxel is among them, so there is at least one. */
    *out = (scan){.grid.shape = {count, 1, 1},
                  .count = input->count,
                  .points = input->points,
                  .voxels = count,
                  .signal = calloc(NOISE_SAMPLES, (input->count + 1) * sizeof(float))};
    if (!out->signal)
        return NO_MEMORY("the estimate of the noise");
    out->b1 = input->b1 ? out->signal + count * input->count : NULL;
    for (size_t i = 0; i < count; i++) {
        for (size_t volume = 0; volume < input->count; volume++)
            out->signal[volume * count + i] = input->signal[volume * input->voxels + voxels[i]];
        if (input->b1)
            out->b1[i] = input->b1[voxels[i]];
    }
    return VRAMP_OK;
}

/* Of the root of each voxel's sum of squares. Voxels in which the model failed are left out. */
static vramp_status median_residual(const scan *sample, const voxfit_model *model,
                                    const fit_result *fitted, double *out)
{
    size_t scratch = model->scratch_floats((int)sample->count), count = 0;
    float *residuals = calloc(sample->voxels + sample->count + scratch, sizeof *residuals);
    if (!residuals)
        return NO_MEMORY("the estimate of the noise");
    float *signal = residuals + sample->voxels, p[VOXFIT_MOST_PARAMETERS];
    for (size_t v = 0; v < sample->voxels; v++) {
        for (int k = 0; k < model->parameter_count; k++)
            p[k] = fitted->maps[k].values[v];
        model->simulate(p, sample->points, (int)sample->count, sample->b1 ? sample->b1[v] : 1,
                        signal + sample->count, signal);
        residuals[count] = 0;
        for (size_t i = 0; i < sample->count; i++)
            residuals[count] =
                hypotf(residuals[count], signal[i] - sample->signal[i * sample->voxels + v]);
        count += isfinite(residuals[count]) != 0;
    }
    sort_floats(residuals, count);
    *out = count ? residuals[count / 2] : 0;
    free(residuals);
    return VRAMP_OK;
}

vramp_status survey_noise(vramp_pool *pool, const vramp_device_info *device, const scan *input,
                          const fit_settings *settings, size_t spare, double *out)
{
    /* Of the chi distribution, by its degrees of freedom. */
    static const double medians[SURVEY_MOST_SPARE] = {0.6745, 1.1774, 1.5382, 1.8321, 2.0860};
    fit_settings adam = fit_defaults(settings->model, FIT_ADAM, 0);
    memcpy(adam.parameters, settings->parameters, sizeof adam.parameters);
    adam.limit_bytes = settings->limit_bytes;
    adam.safety = settings->safety;
    float typical = survey_peak(input);
    scan sample;
    fit_result fitted;
    double median = 0;
    TRY(take_sample(input, typical, &sample));
    vramp_status status = fit_run(pool, device, &sample, &adam, NULL, &fitted);
    if (status == VRAMP_OK)
        status = median_residual(&sample, settings->model, &fitted, &median);
    fit_result_free(&fitted);
    free(sample.signal);
    *out = fmax(median / medians[spare - 1], fmaxf(FLT_EPSILON * typical, FLT_MIN));
    return status;
}
