/* Routes: which of a segment's items move between host and device, in what order, and where they
 * lie on the device.
 *
 * The *border* is the part of a core that other pieces' halos can reach, and the *interior* is the
 * rest. A packed segment holds its interior, border and halo in turn, each as a few boxes in C
 * order, so that any zone is one range. In a dense segment a zone is made of slabs, each of which
 * is one pitched copy. */
#ifndef VR_ROUTE_H
#define VR_ROUTE_H

#include "job/domain.h"

#define VR_MOST_FACES (2 * VR_AXES)
#define VR_MOST_PARTS (1 + 2 * VR_MOST_FACES)

typedef enum vr_zone {
    VR_ZONE_ALL,
    VR_ZONE_CORE,
    VR_ZONE_INTERIOR,
    VR_ZONE_BORDER,
    VR_ZONE_HALO
} vr_zone;

typedef struct vr_parts {
    vr_box interior, core, box;
    size_t items; /* on the device */
    /* If packed: the boxes that have items, where each starts, and where the zones start. */
    vr_box boxes[VR_MOST_PARTS];
    size_t starts[VR_MOST_PARTS + 1];
    size_t border, halo, count;
} vr_parts;

/* Without `bordered`, the whole core is interior. */
void vr_parts_init(vr_parts *parts, const vr_domain *domain, const vr_piece *piece, bool bordered);

typedef struct vr_route {
    const vr_grid *grid;
    const vr_parts *parts;
    bool packed;     /* only items take places; otherwise all positions do */
    size_t from, to; /* if packed, the parts that move */
    vr_box slab;     /* if dense, what moves */
    vr_box clip;     /* what may be written on the host; it is the core when loading */
    size_t places;   /* that move */
    /* On the device, the route's place i is the segment's first + i / width * pitch + i % width. */
    size_t first, width, pitch;
} vr_route;

/* Returns their number. */
size_t vr_routes_of(const vr_grid *grid, bool packed, const vr_parts *parts, vr_zone zone,
                    vr_route routes[VR_MOST_FACES]);

/* How many separate ranges of positions it goes through. */
size_t vr_route_rows(const vr_route *route);

/* A walk goes along a route, or a stretch of it, in spans of consecutive positions. */
typedef struct vr_walk {
    const vr_route *route;
    size_t part;
    vr_row row;
    size_t walked; /* of the row */
    size_t left;   /* positions in the stretch */
} vr_walk;

typedef struct vr_span {
    size_t first, end;
    size_t clip_first, clip_end; /* within the two above */
} vr_span;

vr_walk vr_walk_begin(const vr_route *route);
bool vr_walk_next(vr_walk *walk, vr_span *span);

/* Splits a stretch of about `most` places off the front, and returns their number; 0 at the end. */
size_t vr_walk_split(vr_walk *walk, size_t most, vr_walk *stretch);

#endif
