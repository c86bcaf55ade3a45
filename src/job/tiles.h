/* Tiles: a partition along a regular grid, so that boxes have at most two lengths along each axis.
 * Libraries that plan or compile for each shape then have few to meet. It is pure. */
#ifndef VR_TILES_H
#define VR_TILES_H

#include "job/partition.h"

/* Replaces `pieces` with tiles within `cap`, or with none if that cannot be. The domain is dense,
 * and has no mask. */
vramp_status vr_tiles_cut(const vr_domain *domain, const vr_piece *piece, size_t cap,
                          vr_pieces *pieces);

/* The share of those tiles' work that is neither halo nor gathering; 0 if there are none. */
double vr_tiles_yield(const vr_domain *domain, const vr_piece *piece, size_t cap);

#endif
