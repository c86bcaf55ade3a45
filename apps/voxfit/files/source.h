/* One input file, with what its BIDS sidecar says. */
#ifndef VOXFIT_FILES_SOURCE_H
#define VOXFIT_FILES_SOURCE_H

#include "files/nifti_read.h"
#include "files/settings.h"

typedef struct source {
    image image;
    char sidecar[PATH_MAX];   /* where it is, or would be; empty if it was not looked for */
    numbers stated[SETTINGS]; /* each as long as the sidecar has it, which may be 0 */
    bool saturated;           /* by a magnetization transfer pulse */
} source;

#endif
