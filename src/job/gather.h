/* The host's side of a transfer: between a user's array and a staging buffer. A buffer holds the
 * `places` of one stretch of a route, plane after plane. */
#ifndef VR_GATHER_H
#define VR_GATHER_H

#include "job/fields.h"
#include "job/route.h"

typedef struct vr_neighbours vr_neighbours;

/* One field on its way. */
typedef struct vr_cargo {
    const vr_field *field;
    char *host; /* the field's data, or a second copy that holds only the mask's items */
    char *device;
    bool pinned;
    bool as_staged; /* `host` gets the whole route as one buffer, to be scattered later */
    const vr_neighbours *neighbours; /* for that field */
} vr_cargo;

void vr_gather(const vr_cargo *cargo, vr_walk stretch, size_t places, void *buffer);
void vr_scatter(const vr_cargo *cargo, vr_walk stretch, size_t places, void *buffer);

/* Copies the items of a box to the field's data from a second copy, which has no strides. With no
 * `from`, fills them with 0xFF. */
void vr_copy_items(const vr_grid *grid, const vr_field *field, const vr_box *box, const char *from);

#endif
