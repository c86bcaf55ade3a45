/* Each voxel's neighbours, for a fit that is not split. work.h has the format. */
#ifndef VOXFIT_FIT_LINKS_H
#define VOXFIT_FIT_LINKS_H

#include "files/scan.h"

#include <voxfit/solve/work.h>

typedef struct links {
    voxfit_link_group *groups;
    uint64_t *table;
    size_t group_count, count;
} links;

/* Whether a link has the bits for any distance in the grid. */
bool links_suffice(const geometry *grid);

/* Along the first `axes` axes. Either way, the result is for links_free. */
vramp_status links_make(const scan *input, int axes, links *out);
void links_free(links *self);

#endif
