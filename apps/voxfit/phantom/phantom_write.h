/* A phantom as files, such as a converter would write: each volume with its BIDS sidecar, the mask,
 * and the true maps. Memory is bounded, whatever the shape. */
#ifndef VOXFIT_PHANTOM_PHANTOM_WRITE_H
#define VOXFIT_PHANTOM_PHANTOM_WRITE_H

#include "files/nifti_write.h"
#include "phantom/phantom.h"

/* The names of the files, before NIFTI_WRITE_SUFFIX. The first and last are beginnings. */
#define PHANTOM_SIGNAL "signal"
#define PHANTOM_MASK "mask"
#define PHANTOM_TRUTH "truth/"

typedef struct phantom_name {
    char text[64];
} phantom_name;

/* Numbered from 1, and padded so that they sort in order. */
phantom_name phantom_signal_name(const phantom *self, size_t volume, const char *suffix);

/* Refuses a folder with signal files that would be left over among its own. `sigma` is
 * phantom_noise's, and `progress` may be NULL. It commits the folder. */
vramp_status phantom_write(const phantom *self, double sigma, folder *out,
                           void (*progress)(double fraction), size_t *voxels);

#endif
