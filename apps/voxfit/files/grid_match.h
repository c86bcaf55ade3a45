/* Whether two images have their voxels in the same places. */
#ifndef VOXFIT_FILES_GRID_MATCH_H
#define VOXFIT_FILES_GRID_MATCH_H

#include "files/nifti_header.h"

/* Refuses `other`, saying what differs, unless only rounding does. If either has no orientation,
 * shape and voxel size are all that can be compared. */
vramp_status grid_match(const image *first, const image *other);

#endif
