/* A model gives all of a voxel's volumes at once, so all the files grow together, slab by slab. */
#include "phantom/phantom_write.h"

#include "base/team.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define SLAB_FLOATS ((size_t)1 << 24)
#define MOST_SLAB_POSITIONS ((size_t)1 << 19)

typedef struct writing {
    const phantom *subject;
    nifti_writer *writers; /* the volumes, the true maps, and last the mask */
    size_t files;
    phantom_part slab;
    size_t positions; /* in the slab */
} writing;

phantom_name phantom_signal_name(const phantom *self, size_t volume, const char *suffix)
{
    phantom_name name;
    int digits = snprintf(name.text, sizeof name.text, "%03zu", self->count);
    snprintf(name.text, sizeof name.text, PHANTOM_SIGNAL "_%0*zu%s", digits, volume + 1, suffix);
    return name;
}

static bool is_left_over(const phantom *self, const char *name)
{
    if (fnmatch(PHANTOM_SIGNAL "*" NIFTI_WRITE_SUFFIX, name, 0) != 0)
        return false;
    size_t volume = strtoul(name + strlen(PHANTOM_SIGNAL "_"), NULL, 10) - 1;
    return volume >= self->count ||
           strcmp(name, phantom_signal_name(self, volume, NIFTI_WRITE_SUFFIX).text) != 0;
}

static vramp_status refuse_left_overs(const phantom *self, const char *path)
{
    DIR *listing = opendir(path);
    if (!listing)
        return VRAMP_OK;
    vramp_status status = VRAMP_OK;
    for (const struct dirent *entry; status == VRAMP_OK && (entry = readdir(listing)) != NULL;)
        if (is_left_over(self, entry->d_name))
            status =
                BAD_INPUT("'%s' holds %s, which this phantom would not replace and a fit would "
                          "take for one of its volumes; remove the " PHANTOM_SIGNAL
                          "* files, or choose another --out",
                          path, entry->d_name);
    closedir(listing);
    return status;
}

static vramp_status add_sidecar(const phantom *self, size_t volume, folder *out)
{
    const voxfit_point *point = &self->points[volume];
    const struct {
        unsigned need;
        const char *key;
        double value;
    } fields[] = {{VOXFIT_TE, "EchoTime", point->te},
                  {VOXFIT_TR, "RepetitionTimeExcitation", point->tr},
                  {VOXFIT_FLIP, "FlipAngle", point->flip * (180 / M_PI)}};
    json_t *sidecar = json_object();
    bool whole = sidecar != NULL;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (self->model->needs & fields[i].need)
            whole &= json_object_set_new(sidecar, fields[i].key, json_real(fields[i].value)) == 0;
    /* An eighth digit would show a float's rounding. */
    vramp_status status =
        whole ? folder_add_json(out, phantom_signal_name(self, volume, ".json").text, sidecar, 7)
              : NO_MEMORY("a sidecar");
    json_decref(sidecar);
    return status;
}

static vramp_status begin_files(const phantom *self, folder *out, nifti_writer *writer)
{
    geometry grid = phantom_grid(self);
    for (size_t i = 0; i < self->count; i++) {
        TRY(add_sidecar(self, i, out));
        TRY(nifti_write_begin(writer++, out, phantom_signal_name(self, i, "").text, NULL, &grid,
                              NIFTI_WRITE_VALUES));
    }
    for (int k = 0; k < self->model->parameter_count; k++) {
        const voxfit_parameter *about = &self->model->parameters[k];
        char name[NAME_MAX];
        snprintf(name, sizeof name, PHANTOM_TRUTH "%s", about->name);
        TRY(nifti_write_begin(writer++, out, name, about->unit, &grid, NIFTI_WRITE_VALUES));
    }
    return nifti_write_begin(writer, out, PHANTOM_MASK, NULL, &grid, NIFTI_WRITE_MASK);
}

static vramp_status write_slab(void *context, size_t file)
{
    const writing *w = context;
    size_t volumes = w->subject->count;
    const float *values = NULL;
    if (file < volumes)
        values = w->slab.signal + file * w->slab.voxels;
    else if (file + 1 < w->files)
        values = w->slab.truth + (file - volumes) * w->slab.voxels;
    return nifti_write_next(&w->writers[file], w->positions, w->slab.mask, NULL, values);
}

static vramp_status write_all(writing *w, double sigma, folder *out, void (*progress)(double),
                              size_t *voxels)
{
    TRY(begin_files(w->subject, out, w->writers));
    geometry grid = phantom_grid(w->subject);
    size_t total = geometry_positions(&grid), most = SLAB_FLOATS / w->files + 1;
    if (most > MOST_SLAB_POSITIONS)
        most = MOST_SLAB_POSITIONS;
    for (size_t first = 0; first < total; first += most) {
        if (progress)
            progress((double)first / (double)total);
        w->positions = total - first < most ? total - first : most;
        vramp_status status = phantom_part_make(w->subject, sigma, first, w->positions, &w->slab);
        if (status == VRAMP_OK)
            status = team_run(w->files, write_slab, w);
        *voxels += w->slab.voxels;
        phantom_part_free(&w->slab);
        TRY(status);
    }
    TRY(folder_commit(out));
    if (progress)
        progress(1);
    return VRAMP_OK;
}

vramp_status phantom_write(const phantom *self, double sigma, folder *out,
                           void (*progress)(double fraction), size_t *voxels)
{
    *voxels = 0;
    TRY(refuse_left_overs(self, folder_path(out)));
    writing w = {.subject = self, .files = self->count + (size_t)self->model->parameter_count + 1};
    w.writers = calloc(w.files, sizeof *w.writers);
    vramp_status status =
        w.writers ? write_all(&w, sigma, out, progress, voxels) : NO_MEMORY("the phantom");
    free(w.writers);
    return status;
}
