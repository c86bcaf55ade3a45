/* The neighbours of each masked voxel, in the form that <voxfit/solve/work.h> calls links. */
#ifndef VOXFIT_FIT_LINKS_H
#define VOXFIT_FIT_LINKS_H

#include "files/scan.h"

/* Whether a link's bits are enough for any mask on this grid. */
bool links_suffice(const geometry *grid);

/* Along the first `axes` axes. */
vramp_status links_make(const scan *input, int axes, uint64_t *links);

#endif
