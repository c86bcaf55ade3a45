/* The data types of NIfTI that hold one real number. */
#ifndef VOXFIT_FILES_VOXEL_TYPES_H
#define VOXFIT_FILES_VOXEL_TYPES_H

#include "base/status.h"

typedef struct voxel_type {
    int code;
    size_t bytes;
    /* `raw` is aligned, and in this machine's byte order. */
    void (*convert)(const void *raw, size_t count, double slope, double intercept, float *to);
} voxel_type;

/* Refuses any other type, by name. */
vramp_status voxel_type_find(const char *path, int code, const voxel_type **out);

#endif
