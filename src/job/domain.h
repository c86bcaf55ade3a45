/* A job's domain with its rules for cutting, and pieces of it. A piece is the geometry of a
 * segment. */
#ifndef VR_DOMAIN_H
#define VR_DOMAIN_H

#include "job/grid.h"

typedef struct vr_domain {
    /* Where packed segments have no halo and no rule speaks of axes, shape means nothing. `grid` is
     * then flat, one long axis, so that a cut can fall between any two items. */
    vr_grid grid;
    vr_grid shown;       /* the user's shape, without the mask */
    unsigned first_axis; /* the user's axis 0 */
    bool packed, flat, tiled, has_halo;
    bool cuttable[VR_AXES];
    size_t max_items, max_extent[VR_AXES]; /* SIZE_MAX: none */
    size_t align[VR_AXES];                 /* 1: none */
    size_t segments;
} vr_domain;

typedef struct vr_piece {
    vr_box core; /* as tight as its items and the alignment allow */
    size_t core_items;
    size_t box_items; /* with the halo's */
    size_t size;      /* a segment's `items` */
} vr_piece;

/* The part of `size` that is not halo. */
static inline size_t vr_piece_core_size(const vr_domain *domain, const vr_piece *piece)
{
    return domain->packed ? piece->core_items : vr_box_volume(&piece->core);
}

/* A *cell* is what lies between two places where an axis may be cut. */
static inline size_t vr_domain_cells(const vr_domain *domain, const vr_box *core, unsigned axis)
{
    return domain->cuttable[axis] ? vr_divide_up(vr_box_extent(core, axis), domain->align[axis])
                                  : 1;
}

/* Shrinks a core that has items until the cells of each of its faces have one. An axis that is
 * not cut stays whole, since the callback may work along it. */
void vr_domain_tighten(const vr_domain *domain, vr_box *core);

/* Checks the options that describe the domain and the split. `domain` is zeroed, and can be
 * destroyed even if this fails. */
vramp_status vr_domain_init(vr_domain *domain, const vramp_job_options *options);
void vr_domain_destroy(vr_domain *domain);

/* The domain has items. */
vr_piece vr_domain_whole(const vr_domain *domain);

/* Sets box_items and size from the core. */
void vr_piece_measure(const vr_domain *domain, vr_piece *piece);

/* The geometry as users see it. */
vramp_segment vr_piece_show(const vr_domain *domain, const vr_piece *piece);

#endif
