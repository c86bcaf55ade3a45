/* A fit's maps, and writing them with their pictures and the record: all of the files, or none. */
#ifndef VOXFIT_FILES_RESULTS_H
#define VOXFIT_FILES_RESULTS_H

#include "files/folder.h"
#include "files/scan.h"

#include <jansson.h>

#define RECORD_NAME "voxfit.json"

typedef struct map {
    char name[48]; /* it is written as NAME.nii.gz */
    const char *unit;
    float *values; /* for each fitted voxel */
    bool pictured; /* it gets NAME.png too */
} map;

/* Refuses if writing these maps would replace the file at `input`. Their values are not read. */
vramp_status results_spare(const folder *out, const map *maps, size_t count, const char *input);

/* Outside the mask a map is 0, and in flagged voxels NaN. The record is the last to appear. */
vramp_status results_write(folder *out, const scan *input, const map *maps, size_t count,
                           const json_t *record);

#endif
