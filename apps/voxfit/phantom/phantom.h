/* A made-up brain for any model: true maps, and the noisy signal that they give. A voxel's values
 * depend only on the description and its position, and not on threads or how it is asked for. */
#ifndef VOXFIT_PHANTOM_PHANTOM_H
#define VOXFIT_PHANTOM_PHANTOM_H

#include "files/scan.h"

#include <voxfit/solve/work.h>

/* The field of view, in millimetres. As a shape it is a 1 mm brain, of 1.9 million voxels. */
#define PHANTOM_FIELD                                                                              \
    {                                                                                              \
        197, 233, 189                                                                              \
    }

typedef struct phantom {
    const voxfit_model *model;
    size_t shape[3];            /* x, y, z; the brain is scaled to it */
    const voxfit_point *points; /* see protocol_invent */
    size_t count;
    double signal; /* what an amplitude's usual range is multiplied by; 0: 1000 */
    double snr;    /* 0: 50; INFINITY: no noise */
    uint64_t seed;
    double spacing; /* for the header, in millimetres; 0: the field of view over the shape */
} phantom;

geometry phantom_grid(const phantom *self);

/* The sigma of the Rician noise: the mean of the voxels' largest signals, over the SNR. */
vramp_status phantom_noise(const phantom *self, double *sigma);

/* All of it in memory, for scan_free, with a copy of the points. Unless `truth` is NULL, the caller
 * frees *truth, which is indexed [parameter * voxels + voxel]. On failure there is nothing to free.
 */
vramp_status phantom_scan(const phantom *self, scan *out, float **truth);

/* A run of positions, packed as a scan is. */
typedef struct phantom_part {
    uint8_t *mask;
    size_t voxels;
    float *signal, *truth;
} phantom_part;

/* `sigma` is phantom_noise's. Either way, the part is for phantom_part_free. */
vramp_status phantom_part_make(const phantom *self, double sigma, size_t first, size_t positions,
                               phantom_part *out);

void phantom_part_free(phantom_part *part);

#endif
