/* The input of a fit: the voxels to be fitted, packed, and how they were acquired. */
#ifndef VOXFIT_FILES_SCAN_H
#define VOXFIT_FILES_SCAN_H

#include "files/geometry.h"
#include "files/protocol.h"

typedef struct scan_request {
    char *const *files;
    size_t file_count;
    const char *mask, *b1; /* each may be NULL */
    protocol_options protocol;
    bool no_sidecars;
    unsigned needs; /* the model's */
} scan_request;

typedef struct scan {
    geometry grid;
    size_t count; /* of volumes */
    voxfit_point *points;
    const char **files; /* the request's, in the order in which they were read */
    size_t file_count;
    uint8_t *mask; /* for each position: 1 if it is to be fitted, else 0 */
    size_t voxels; /* to be fitted */
    float *signal; /* [volume * voxels + voxel]; finite, and in each voxel somewhere positive */
    float *b1;     /* [voxel], as a ratio; or NULL */
    /* For each position: 1 if it has data that cannot be fitted. NULL if there is none. */
    uint8_t *flagged;
    size_t flagged_voxels;
} scan;

/* All that the headers and options show to be wrong is refused before any volume is read. So is a
 * scan with nothing to fit, afterwards. On failure there is nothing to free. */
vramp_status scan_read(const scan_request *request, scan *out);

/* Frees each pointer. */
void scan_free(scan *self);

/* A mask alone: 1 where the file is neither 0 nor NaN. The caller frees *mask. */
vramp_status scan_read_mask(const char *path, geometry *grid, uint8_t **mask, size_t *voxels);

#endif
