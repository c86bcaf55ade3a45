/* Writing a volume as .nii.gz, piece by piece. It is NIfTI-1, unless an axis is longer than the
 * 32767 which that allows: then NIfTI-2. */
#ifndef VOXFIT_FILES_NIFTI_WRITE_H
#define VOXFIT_FILES_NIFTI_WRITE_H

#include "files/folder.h"
#include "files/geometry.h"

#define NIFTI_WRITE_SUFFIX ".nii.gz"

typedef enum nifti_content {
    NIFTI_WRITE_VALUES, /* float32 */
    NIFTI_WRITE_MASK    /* uint8 */
} nifti_content;

/* It holds nothing to free. */
typedef struct nifti_writer {
    folder_file *file;
    nifti_content content;
    size_t positions_left;
    uint32_t crc, bytes; /* for gzip's trailer, which counts modulo 2^32 */
} nifti_writer;

/* Adds NAME.nii.gz to the folder. `unit` may be NULL. */
vramp_status nifti_write_begin(nifti_writer *self, folder *out, const char *name, const char *unit,
                               const geometry *grid, nifti_content content);

/* Writes the next positions: the next of `values` where `mask` is set, NaN where `flagged` is, and
 * otherwise 0. `flagged` may be NULL. A mask needs only `mask`. The grid's last position ends the
 * file. Threads may write different files at once. */
vramp_status nifti_write_next(nifti_writer *self, size_t positions, const uint8_t *mask,
                              const uint8_t *flagged, const float *values);

#endif
