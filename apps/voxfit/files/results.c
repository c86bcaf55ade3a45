#include "files/results.h"

#include "base/team.h"
#include "files/nifti_write.h"
#include "files/preview.h"

#include <stdlib.h>

#define PICTURE_SUFFIX ".png"

typedef struct file_name {
    char text[sizeof((map *)NULL)->name + sizeof NIFTI_WRITE_SUFFIX];
} file_name;

typedef struct map_files {
    nifti_writer volume;
    folder_file *picture; /* or NULL */
} map_files;

typedef struct writing {
    const scan *input;
    const map *maps;
    map_files *files;
    preview *view;
} writing;

static file_name name_of(const map *subject, const char *suffix)
{
    file_name name;
    snprintf(name.text, sizeof name.text, "%s%s", subject->name, suffix);
    return name;
}

vramp_status results_spare(const folder *out, const map *maps, size_t count, const char *input)
{
    for (size_t i = 0; i < count; i++) {
        TRY(folder_spare(out, name_of(&maps[i], NIFTI_WRITE_SUFFIX).text, input));
        if (maps[i].pictured)
            TRY(folder_spare(out, name_of(&maps[i], PICTURE_SUFFIX).text, input));
    }
    return folder_spare(out, RECORD_NAME, input);
}

/* Two tasks for each map: its volume, and its picture. */
static vramp_status write_file(void *context, size_t index)
{
    const writing *w = context;
    const map *subject = &w->maps[index / 2];
    map_files *files = &w->files[index / 2];
    if (index % 2 == 0)
        return nifti_write_next(&files->volume, geometry_positions(&w->input->grid), w->input->mask,
                                w->input->flagged, subject->values);
    return files->picture ? preview_write(w->view, subject, files->picture) : VRAMP_OK;
}

static vramp_status write_all(folder *out, writing *w, size_t count, const json_t *record)
{
    for (size_t i = 0; i < count; i++) {
        const map *subject = &w->maps[i];
        TRY(nifti_write_begin(&w->files[i].volume, out, subject->name, subject->unit,
                              &w->input->grid, NIFTI_WRITE_VALUES));
        if (subject->pictured)
            TRY(folder_add(out, name_of(subject, PICTURE_SUFFIX).text, &w->files[i].picture));
    }
    TRY(preview_create(w->input, &w->view));
    TRY(team_run(2 * count, write_file, w));
    TRY(folder_add_json(out, RECORD_NAME, record, 12));
    return folder_commit(out);
}

vramp_status results_write(folder *out, const scan *input, const map *maps, size_t count,
                           const json_t *record)
{
    writing w = {.input = input, .maps = maps, .files = calloc(count, sizeof *w.files)};
    vramp_status status = w.files ? write_all(out, &w, count, record) : NO_MEMORY("the results");
    preview_destroy(w.view);
    free(w.files);
    return status;
}
