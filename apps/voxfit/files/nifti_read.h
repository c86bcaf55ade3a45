/* Image files. Every byte is moved here: nifti_clib would read x.nii when asked for x.nii.gz, turn
 * NaN into 0, and print. */
#ifndef VOXFIT_FILES_NIFTI_READ_H
#define VOXFIT_FILES_NIFTI_READ_H

#include "files/nifti_header.h"

/* Reads the header, and checks that the file can hold what it claims. Nothing stays open. `path`
 * must outlive *out. */
vramp_status image_inspect(const char *path, image *out);

/* Scaled values of consecutive positions in one volume. */
typedef struct slab {
    size_t volume, first, count;
    const float *values;
} slab;

typedef void (*slab_fn)(void *context, const slab *part);

/* Gives the first `volumes` volumes in order, about a MiB at a time. If those are all of them, it
 * also checks the gzip CRC, so what it gave counts only if it succeeds. */
vramp_status image_read(const image *self, size_t volumes, slab_fn take, void *context);

/* The length of a path without .nii, .hdr or .img, and without .gz. */
size_t image_stem(const char *path);

#endif
