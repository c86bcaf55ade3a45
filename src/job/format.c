/* The report, as text and as JSON. The JSON holds no text of the user's, so nothing is escaped. */
#include "job/state.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const bases[] = {"none", "probed", "given", "too_small", "unmanaged"};
static const char *const growths[] = {"linear", "quadratic", "steps"};

typedef struct device_view {
    vramp_job_device_report report;
    vramp_model model;
    vramp_probe_report probes[VR_MOST_PROBES];
} device_view;

static void view_device(vramp_job *job, size_t device, device_view *view)
{
    *view = (device_view){
        {.struct_size = sizeof view->report}, {.struct_size = sizeof view->model}, {{0}}};
    vramp_job_query_device(job, device, &view->report);
    vramp_job_query_model(job, device, &view->model);
    for (size_t i = 0; i < view->report.probes; i++) {
        view->probes[i].struct_size = sizeof view->probes[i];
        vramp_job_query_probe(job, device, i, &view->probes[i]);
    }
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void probe_as_text(FILE *out, const vramp_probe_report *probe)
{
    fprintf(out, "  probe of %zu item%s: ", probe->items, plural(probe->items));
    if (probe->status != VRAMP_OK) {
        fprintf(out, "%s\n", vramp_status_text(probe->status));
        return;
    }
    fprintf(out, "peak %s", VR_SIZE(probe->peak_bytes));
    if (probe->outside_bytes)
        fprintf(out, ", %s outside the pool", VR_SIZE(probe->outside_bytes));
    if (probe->kept_bytes)
        fprintf(out, ", %s kept", VR_SIZE(probe->kept_bytes));
    fprintf(out, ", %.2f ms\n", probe->seconds * 1e3);
}

static void device_as_text(FILE *out, const device_view *view, bool ran)
{
    const vramp_job_device_report *r = &view->report;
    const vramp_model *model = &view->model;
    fprintf(out, "%s: %s free, %s held by others, budget %s\n", r->name, VR_SIZE(r->free_bytes),
            VR_SIZE(r->others_bytes), VR_SIZE(r->budget_bytes));
    for (size_t i = 0; i < r->probes; i++)
        probe_as_text(out, &view->probes[i]);
    fprintf(out, "  model (%s): %s + ", growths[model->growth],
            VR_SIZE(vr_model_predict(model, 0)));
    if (model->item_bytes >= 1024 && model->item_bytes < (double)SIZE_MAX)
        fprintf(out, "%s an item", VR_SIZE((size_t)model->item_bytes));
    else
        fprintf(out, "%.4g B an item", model->item_bytes);
    if (model->square_bytes > 0)
        fprintf(out, " + %.4g B * items^2", model->square_bytes);
    fprintf(out, "\n  %zu segment%s", r->segments, plural(r->segments));
    if (r->segments && r->cap_items != SIZE_MAX)
        fprintf(out, ", planned for up to %zu items each", r->cap_items);
    fprintf(out, "; peak %s predicted", VR_SIZE(r->predicted_peak_bytes));
    if (ran)
        fprintf(out, ", %s true%s", VR_SIZE(r->peak_bytes),
                r->peak_bytes > r->budget_bytes ? ": OVER THE BUDGET" : "");
    fputc('\n', out);
    if (r->predicted_outside_bytes || r->outside_bytes)
        fprintf(out, "  outside the pool: %s predicted, %s seen\n",
                VR_SIZE(r->predicted_outside_bytes), VR_SIZE(r->outside_bytes));
    if (r->kept_bytes)
        fprintf(out, "  the callback kept %s\n", VR_SIZE(r->kept_bytes));
}

static void as_text(FILE *out, vramp_job *job, const vramp_job_report *r)
{
    static const char *const notes[] = {"not probed yet\n", "", "the cost was given: no probes\n",
                                        "too small to probe: it just runs\n",
                                        "memory management is off\n"};
    fprintf(out, "job of %zu item%s: %zu segment%s (%zu planned", r->items, plural(r->items),
            r->segments, plural(r->segments), r->planned_segments);
    if (r->resident_segments)
        fprintf(out, ", %zu resident", r->resident_segments);
    fprintf(out, "), %zu %s, %zu round%s done\n", r->retries, r->retries == 1 ? "retry" : "retries",
            r->rounds, plural(r->rounds));
    vr_job_lock(job);
    if (r->status != VRAMP_OK)
        fprintf(out, "FAILED (%s): %s\n", vramp_status_text(r->status), job->failure.message);
    vr_job_unlock(job);
    if (r->planned_items - r->planned_items / 100 > r->items)
        fprintf(out, "with halos and gaps, the planned segments hold %.2f times the items\n",
                (double)r->planned_items / (double)r->items);
    fputs(notes[r->basis], out);
    for (size_t device = 0; device < r->devices; device++) {
        device_view view;
        view_device(job, device, &view);
        if (r->devices > 1)
            fprintf(out, "device %zu, ", device);
        device_as_text(out, &view, r->run_seconds > 0);
    }
    fprintf(out, "copied %s in and %s out, %s of it directly; %s of pinned staging\n",
            VR_SIZE(r->bytes_in), VR_SIZE(r->bytes_out), VR_SIZE(r->direct_bytes),
            VR_SIZE(r->staging_bytes));
    fprintf(out, "seconds: probe %.3f, plan %.3f, run %.3f\n", r->probe_seconds, r->plan_seconds,
            r->run_seconds);
    fprintf(out,
            "  overlapping: gather %.3f, copy in %.3f, compute %.3f, copy out %.3f, scatter %.3f\n",
            r->gather_seconds, r->copy_in_seconds, r->compute_seconds, r->copy_out_seconds,
            r->scatter_seconds);
}

/* Keys are the structs' field names. */
#define COUNT(from, key) fprintf(out, ", \"" #key "\": %zu", (from)->key)
#define REAL(from, key) fprintf(out, ", \"" #key "\": %.17g", (from)->key)
#define SECONDS(from, key) fprintf(out, ", \"" #key "\": %.9f", (from)->key)

static void status_as_json(FILE *out, vramp_status status)
{
    fprintf(out, "{\"status\": %d, \"status_text\": \"%s\"", (int)status,
            vramp_status_text(status));
}

/* Many readers of JSON hold no integer above 2^63. */
static void bound_as_json(FILE *out, const char *key, size_t value)
{
    if (value > INT64_MAX)
        fprintf(out, ", \"%s\": null", key);
    else
        fprintf(out, ", \"%s\": %zu", key, value);
}

static void device_as_json(FILE *out, const device_view *view)
{
    const vramp_job_device_report *r = &view->report;
    fprintf(out, "{\"name\": \"%s\"", r->name);
    COUNT(r, free_bytes);
    COUNT(r, others_bytes);
    COUNT(r, budget_bytes);
    bound_as_json(out, "cap_items", r->cap_items);
    bound_as_json(out, "predicted_peak_bytes", r->predicted_peak_bytes);
    bound_as_json(out, "predicted_outside_bytes", r->predicted_outside_bytes);
    COUNT(r, segments);
    COUNT(r, peak_bytes);
    COUNT(r, outside_bytes);
    COUNT(r, kept_bytes);
    fprintf(out, ", \"model\": {\"growth\": \"%s\"", growths[view->model.growth]);
    REAL(&view->model, fixed_bytes);
    REAL(&view->model, item_bytes);
    REAL(&view->model, square_bytes);
    COUNT(&view->model, measured_items);
    fputs("}, \"probes\": [", out);
    for (const vramp_probe_report *probe = view->probes; probe < view->probes + r->probes;
         probe++) {
        fputs(probe == view->probes ? "" : ", ", out);
        status_as_json(out, probe->status);
        COUNT(probe, items);
        COUNT(probe, peak_bytes);
        COUNT(probe, outside_bytes);
        COUNT(probe, kept_bytes);
        SECONDS(probe, seconds);
        fputc('}', out);
    }
    fputs("]}", out);
}

static void as_json(FILE *out, vramp_job *job, const vramp_job_report *r)
{
    status_as_json(out, r->status);
    fprintf(out, ", \"basis\": \"%s\"", bases[r->basis]);
    COUNT(r, items);
    COUNT(r, planned_segments);
    bound_as_json(out, "planned_items", r->planned_items);
    COUNT(r, segments);
    COUNT(r, resident_segments);
    COUNT(r, retries);
    COUNT(r, rounds);
    COUNT(r, bytes_in);
    COUNT(r, bytes_out);
    COUNT(r, direct_bytes);
    COUNT(r, staging_bytes);
    SECONDS(r, probe_seconds);
    SECONDS(r, plan_seconds);
    SECONDS(r, run_seconds);
    SECONDS(r, gather_seconds);
    SECONDS(r, copy_in_seconds);
    SECONDS(r, compute_seconds);
    SECONDS(r, copy_out_seconds);
    SECONDS(r, scatter_seconds);
    fputs(", \"devices\": [", out);
    for (size_t device = 0; device < r->devices; device++) {
        device_view view;
        view_device(job, device, &view);
        fputs(device ? ", " : "", out);
        device_as_json(out, &view);
    }
    fputs("]}\n", out);
}

vramp_status vramp_job_format(vramp_job *job, vramp_format format, const char **text)
{
    if (!text)
        return vr_fail_null("text");
    *text = NULL;
    vramp_job_report report = {.struct_size = sizeof report};
    VR_TRY(vramp_job_query(job, &report));
    if (format != VRAMP_FORMAT_TEXT && format != VRAMP_FORMAT_JSON)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "format is %d, which is no vramp_format", (int)format);
    char *written = NULL;
    size_t length;
    /* The program's locale may write a decimal comma. */
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    FILE *out = plain ? open_memstream(&written, &length) : NULL;
    bool whole = out != NULL;
    if (out) {
        locale_t theirs = uselocale(plain);
        (format == VRAMP_FORMAT_TEXT ? as_text : as_json)(out, job, &report);
        uselocale(theirs);
        whole = !ferror(out);
        whole &= fclose(out) == 0;
    }
    if (plain)
        freelocale(plain);
    if (!whole) {
        free(written);
        return vr_fail_memory();
    }
    vr_job_lock(job);
    free(job->text);
    *text = job->text = written;
    vr_job_unlock(job);
    return VRAMP_OK;
}
