/* What a NIfTI-1, NIfTI-2 or Analyze header says, checked. */
#ifndef VOXFIT_FILES_NIFTI_HEADER_H
#define VOXFIT_FILES_NIFTI_HEADER_H

#include "files/geometry.h"
#include "files/voxel_types.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define LONGEST_HEADER 540

typedef struct image {
    const char *path; /* as the user named it */
    geometry grid;
    size_t volumes;
    const voxel_type *type;
    bool swapped;
    double slope, intercept;
    uint64_t start, end; /* of the voxels in the data file, once it is decompressed */
    /* The data file: the named one, or the .img of a pair. */
    char data_path[PATH_MAX];
    struct stat data_status;
    bool compressed;
} image;

/* Fills in from `grid` to `end`, given a file's first bytes; `path` is for messages. */
vramp_status nifti_header_parse(const char *path, const unsigned char *bytes, size_t size,
                                bool pair, image *out);

#endif
