/* The table of neighbours of a packed segment. An item's index is where its line starts, a line
 * being a part's positions along the last axis, plus the items before it there. So the host needs a
 * word a line, and not one for each position of a box that the mask may leave nearly empty. */
#ifndef VR_NEIGHBOURS_H
#define VR_NEIGHBOURS_H

#include "job/fields.h"
#include "job/route.h"

typedef struct vr_neighbours {
    const vr_fields *fields;
    size_t first_line[VR_MOST_PARTS];
    uint32_t *line_starts; /* NULL without a mask */
} vr_neighbours;

/* Can be destroyed even if this fails. */
vramp_status vr_neighbours_init(vr_neighbours *neighbours, const vr_fields *fields,
                                const vr_grid *grid, const vr_parts *parts);
void vr_neighbours_destroy(vr_neighbours *neighbours);

void vr_neighbours_make(const vr_neighbours *neighbours, vr_walk stretch, size_t places,
                        int32_t *table);

#endif
