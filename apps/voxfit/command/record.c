#include "command/record.h"

#include "output.h"

#include <stdlib.h>

#define RECORD_FORMAT 1

/* As it was typed, and not with a float's stray digits. */
static json_t *rounded(double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", value);
    return json_real(strtod(text, NULL));
}

static json_t *path_or_null(const char *path)
{
    return path ? cli_json_text(path) : json_null();
}

/* json_pack fails on a NULL, so a lack of memory anywhere reaches the caller. */
static void append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

static json_t *list_points(const scan *input, unsigned needs, unsigned part)
{
    if (!(needs & part))
        return json_null();
    json_t *list = json_array();
    for (const voxfit_point *at = input->points; at < input->points + input->count; at++)
        append(&list, rounded(part == VOXFIT_TE     ? at->te
                              : part == VOXFIT_TR   ? at->tr
                              : part == VOXFIT_FLIP ? at->flip * 180.0 / M_PI
                                                    : at->value));
    return list;
}

static json_t *describe_input(const scan_request *request, const scan *input)
{
    const size_t *shape = input->grid.shape;
    json_t *files = json_array();
    for (size_t i = 0; i < input->file_count; i++)
        append(&files, cli_json_text(input->files[i]));
    return json_pack("{s:o, s:o, s:o, s:[I,I,I], s:o, s:o, s:o, s:o}", "files", files, "mask",
                     path_or_null(request->mask), "b1", path_or_null(request->b1), "shape",
                     (json_int_t)shape[0], (json_int_t)shape[1], (json_int_t)shape[2], "te_seconds",
                     list_points(input, request->needs, VOXFIT_TE), "tr_seconds",
                     list_points(input, request->needs, VOXFIT_TR), "flip_degrees",
                     list_points(input, request->needs, VOXFIT_FLIP), "values",
                     list_points(input, request->needs, VOXFIT_VALUES));
}

static json_t *count_or_null(size_t count)
{
    return count ? json_integer((json_int_t)count) : json_null();
}

static json_t *real_or_null(double value)
{
    return value > 0 ? json_real(value) : json_null();
}

static json_t *describe_settings(const fit_settings *s)
{
    json_t *bounds = json_object();
    for (const voxfit_parameter *p = s->parameters; p < s->parameters + s->model->parameter_count;
         p++)
        json_object_set_new(bounds, p->name,
                            json_pack("[o,o]", rounded(p->lower), rounded(p->upper)));
    json_t *all =
        json_pack("{s:I, s:o, s:o, s:o, s:f}", "iterations", (json_int_t)s->iterations, "bounds",
                  bounds, "limit_bytes", count_or_null(s->limit_bytes), "max_voxels",
                  count_or_null(s->max_voxels), "safety", s->safety > 0 ? s->safety : 1);
    json_t *own =
        s->solver == FIT_ADAM
            ? json_pack("{s:s, s:f, s:i, s:f, s:f}", "loss", s->l1 ? "l1" : "l2", "tv", s->tv,
                        "tv_axes", s->tv_axes, "rate", s->rate, "tolerance", s->tolerance)
            : json_pack("{s:I, s:I, s:I, s:I, s:o}", "seed", (json_int_t)s->seed, "burn_in",
                        (json_int_t)s->burn_in, "thin", (json_int_t)s->thin, "samples",
                        (json_int_t)fit_samples(s), "noise", real_or_null(s->noise));
    if (json_object_update_new(all, own) == 0)
        return all;
    json_decref(all);
    return NULL;
}

static json_t *list_maps(const fit_result *result)
{
    json_t *list = json_array();
    for (const map *m = result->maps; m < result->maps + result->map_count; m++)
        append(&list, json_pack("{s:s, s:s+, s:o}", "name", m->name, "file", m->name, ".nii.gz",
                                "unit", cli_json_text(m->unit)));
    return list;
}

static json_t *describe_descent(const fit_settings *settings, const fit_result *result,
                                size_t voxels)
{
    json_t *bounded = json_object();
    for (int k = 0; k < settings->model->parameter_count; k++) {
        const voxfit_parameter *p = &settings->parameters[k];
        if (!(p->flags & VOXFIT_AMPLITUDE) && p->lower < p->upper)
            json_object_set_new(
                bounded, p->name,
                json_integer((json_int_t)fit_count_bounded(result, settings, k, voxels)));
    }
    return json_pack("{s:b, s:I, s:o, s:f, s:o}", "converged", !result->unconverged,
                     "unconverged_voxels", (json_int_t)result->unconverged, "bounded_voxels",
                     bounded, "loss", result->loss, "typical_signal",
                     rounded(result->typical_signal));
}

json_t *record_make(const fit_options *options, const vramp_device_info *device, const scan *input,
                    const fit_result *result, double seconds)
{
    const fit_settings *settings = &options->settings;
    bool adam = settings->solver == FIT_ADAM;
    json_t *record = json_pack("{s:b, s:i, s:s, s:s, s:s, s:s, s:o, s:o, s:o, s:I, s:I, s:I, s:I}",
                               "ok", true, "format", RECORD_FORMAT, "version", vramp_version(),
                               "model", settings->model->name, "solver", adam ? "adam" : "mcmc",
                               "device", device->name, "device_model", cli_json_text(device->model),
                               "input", describe_input(&options->scan, input), "settings",
                               describe_settings(settings), "voxels", (json_int_t)input->voxels,
                               "flagged_voxels", (json_int_t)input->flagged_voxels, "failed_voxels",
                               (json_int_t)fit_count_failed(result, input->voxels), "iterations",
                               (json_int_t)result->iterations);
    json_t *own = adam ? describe_descent(settings, result, input->voxels)
                       : json_pack("{s:o}", "noise", real_or_null(result->noise));
    json_t *rest = json_pack("{s:f, s:o, s:I, s:O, s:O}", "fit_seconds", seconds, "maps",
                             list_maps(result), "halo", (json_int_t)result->per_round, "segments",
                             result->segments, "memory", result->memory);
    if ((json_object_update_new(record, own) | json_object_update_new(record, rest)) == 0)
        return record;
    json_decref(record);
    return NULL;
}
