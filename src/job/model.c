/* The pool's counts are exact, so a bend that is too slight to matter among the samples can still
 * be seen, before it is carried out to a thousand times their size. */
#include "job/model.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/sized.h"

#include <math.h>
#include <stdlib.h>

/* What a callback's rounding of a few blocks explains. */
#define NOISE_BYTES 1024.0
#define NOISE_SHARE 0.005

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static double growth_at(const vramp_model *model, size_t items)
{
    double n = (double)items;
    return (model->item_bytes + model->square_bytes * n) * n;
}

size_t vr_model_predict(const vramp_model *model, size_t items)
{
    double bytes = model->fixed_bytes + growth_at(model, items);
    if (model->growth == VRAMP_GROWTH_STEPS && items > model->measured_items)
        bytes += growth_at(model, items) - growth_at(model, model->measured_items);
    return bytes < (double)SIZE_MAX ? (size_t)(bytes + 0.5) : SIZE_MAX;
}

static double slope(const vr_sample *a, const vr_sample *b)
{
    return ((double)b->bytes - (double)a->bytes) / (double)(b->items - a->items);
}

/* Of the parabola through three samples, the largest first. */
static double curvature(const vr_sample *const *s)
{
    return (slope(s[1], s[0]) - slope(s[2], s[1])) / (double)(s[0]->items - s[2]->items);
}

/* How far below the line through the outer two such a curvature puts the middle one. */
static double sag(const vr_sample *const *s, double bend)
{
    return bend * (double)(s[0]->items - s[1]->items) * (double)(s[1]->items - s[2]->items);
}

/* Sets the fixed part so that no sample is above the model; returns how far one is below it. */
static double cover(vramp_model *model, const vr_sample *samples, size_t count)
{
    double highest = -INFINITY, lowest = INFINITY;
    for (size_t i = 0; i < count; i++) {
        double rest = (double)samples[i].bytes - growth_at(model, samples[i].items);
        highest = larger(highest, rest);
        lowest = -larger(-lowest, -rest);
    }
    model->fixed_bytes = larger(highest, 0);
    return highest - lowest;
}

/* A bend that fades, as a halo's share does, or that comes at one place, is no parabola. */
static bool fit_parabola(const vr_sample *samples, size_t count, double line_error,
                         vramp_model *model)
{
    const vr_sample *s[8] = {&samples[count - 1]};
    size_t found = 1;
    for (size_t i = count - 1; i-- && found < VR_COUNT(s);)
        if (samples[i].items < s[found - 1]->items - s[found - 1]->items / 3)
            s[found++] = &samples[i];
    if (found < 3)
        return false;
    double bend = curvature(s), top = (double)s[0]->items, middle = (double)s[1]->items;
    if (sag(s, bend) <= NOISE_BYTES || (found > 3 && curvature(s + 1) <= 0))
        return false;
    for (size_t i = 1; i + 3 <= found; i++)
        if (sag(s + i, curvature(s + i) - 2 * bend) > NOISE_BYTES / 4)
            return false;
    vramp_model parabola = *model;
    parabola.growth = VRAMP_GROWTH_QUADRATIC;
    parabola.square_bytes = bend;
    parabola.item_bytes = slope(s[1], s[0]) - bend * (top + middle);
    if (parabola.item_bytes < 0) {
        parabola.item_bytes = 0;
        parabola.square_bytes = larger(slope(s[1], s[0]) / (top + middle), 0);
    }
    if (cover(&parabola, samples, count) > line_error / 3)
        return false;
    *model = parabola;
    return true;
}

/* The samples have rising sizes. If those are too close to show a slope, all is taken to grow
 * with the items. */
static vramp_model fit(const vr_sample *samples, size_t count)
{
    const vr_sample *first = &samples[0], *last = &samples[count - 1];
    vramp_model model = {.struct_size = sizeof model, .measured_items = last->items};
    if (last->items - first->items <= first->items / 2) {
        if (last->items)
            model.item_bytes = (double)last->bytes / (double)last->items;
        cover(&model, samples, count);
        return model;
    }
    model.item_bytes = larger(slope(first, last), 0);
    double error = cover(&model, samples, count);
    if (!fit_parabola(samples, count, error, &model) &&
        error > larger(NOISE_BYTES, NOISE_SHARE * growth_at(&model, last->items)))
        model.growth = VRAMP_GROWTH_STEPS;
    return model;
}

void vr_estimate_add(vr_estimate *estimate, size_t items, size_t bytes)
{
    vramp_model given = estimate->given;
    given.measured_items = vr_max(given.measured_items, items);
    vr_sample sample = {items, vr_subtract(bytes, vr_model_predict(&given, items))};
    vr_sample *kept = &estimate->samples[vr_log2(items)];
    if (kept->items && sample.bytes <= kept->bytes &&
        bytes <= vr_model_predict(&estimate->model, items))
        return;
    *kept = sample;
    vr_sample samples[VR_COUNT(estimate->samples)];
    size_t count = 0;
    for (size_t i = 0; i < VR_COUNT(samples); i++)
        if (estimate->samples[i].items)
            samples[count++] = estimate->samples[i];
    vramp_model *model = &estimate->model;
    *model = fit(samples, count);
    model->fixed_bytes += given.fixed_bytes;
    model->item_bytes += given.item_bytes;
    model->square_bytes += given.square_bytes;
    model->growth = model->growth > given.growth ? model->growth : given.growth;
    model->measured_items = vr_max(model->measured_items, given.measured_items);
}

vramp_status vr_model_read(vramp_model *ours, const vramp_model *theirs, const char *name)
{
    vramp_status status = vr_sized_read(ours, sizeof *ours, theirs);
    const double terms[] = {ours->fixed_bytes, ours->item_bytes, ours->square_bytes};
    static const char *const names[] = {"fixed_bytes", "item_bytes", "square_bytes"};
    for (size_t i = 0; status == VRAMP_OK && i < VR_COUNT(terms); i++)
        if (!isfinite(terms[i]) || terms[i] < 0)
            status = vr_fail(VRAMP_ERROR_ARGUMENT, "%s is negative or not finite", names[i]);
    if (status == VRAMP_OK && (unsigned)ours->growth > VRAMP_GROWTH_STEPS)
        status = vr_fail(VRAMP_ERROR_ARGUMENT, "growth is not a vramp_growth");
    if (status != VRAMP_OK)
        vr_error_prefix("%s", name);
    return status;
}

vramp_status vramp_model_predict(const vramp_model *model, size_t items, size_t *bytes)
{
    if (!model || !bytes)
        return vr_fail_null(model ? "bytes" : "model");
    vramp_model ours;
    VR_TRY(vr_model_read(&ours, model, "model"));
    *bytes = vr_model_predict(&ours, items);
    return VRAMP_OK;
}

/* By size, and within a size the most bytes first. */
static int by_size(const void *a, const void *b)
{
    const vr_sample *x = a, *y = b;
    return x->items != y->items ? (x->items > y->items) - (x->items < y->items)
                                : (x->bytes < y->bytes) - (x->bytes > y->bytes);
}

vramp_status vramp_model_fit(const size_t *items, const size_t *bytes, size_t count,
                             vramp_model *model)
{
    if (!items || !bytes || !model)
        return vr_fail_null(!items ? "items" : !bytes ? "bytes" : "model");
    if (!count)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "count is 0: a model needs a sample");
    vr_sample *samples = vr_alloc(vr_multiply(count, sizeof *samples));
    if (!samples)
        return vr_fail_memory();
    for (size_t i = 0; i < count; i++)
        samples[i] = (vr_sample){items[i], bytes[i]};
    qsort(samples, count, sizeof *samples, by_size);
    size_t distinct = 1;
    for (size_t i = 1; i < count; i++)
        if (samples[i].items != samples[distinct - 1].items)
            samples[distinct++] = samples[i];
    vramp_model fitted = fit(samples, distinct);
    vr_free(samples);
    return vr_sized_write(model, &fitted, sizeof fitted);
}
