/* Which copies of a buffer's pages are current, and what must move for a side to have them. It is
 * pure: it moves nothing, and knows neither of time nor of which device holds a page.
 *
 * A page that is not `written` is all zeros, which either side can make for itself. A written page
 * is current on at least one side: `host_stale` implies `on_device`.
 */
#ifndef VR_COHERENCE_H
#define VR_COHERENCE_H

#include "managed/pages.h"

typedef struct vr_coherence {
    vr_pages written, host_stale, on_device;
} vr_coherence;

/* The first three are done by a device's streams. */
typedef enum vr_move {
    VR_UPLOAD,
    VR_DOWNLOAD,
    VR_CLEAR_DEVICE,
    VR_CLEAR_HOST
} vr_move;

/* All zeros, and current on the host. It can be destroyed even if this fails. */
bool vr_coherence_init(vr_coherence *state, size_t pages);
void vr_coherence_destroy(vr_coherence *state);

/* Takes the next run of pages that need `move` off the front of *rest. False if none is left. */
bool vr_coherence_next(const vr_coherence *state, vr_move move, vr_extent *rest, vr_extent *run);

/* How many pages need it. */
size_t vr_coherence_count(const vr_coherence *state, vr_move move, vr_extent span);

/* The move was made for every page of the span that needed it. */
void vr_coherence_moved(vr_coherence *state, vr_move move, vr_extent span);

/* One side may change these pages, which it has or will overwrite. */
void vr_coherence_host_writes(vr_coherence *state, vr_extent span);
void vr_coherence_device_writes(vr_coherence *state, vr_extent span);

/* The device's copies are gone. None of them needed a download. */
void vr_coherence_evicted(vr_coherence *state, vr_extent span);

/* The pages are zeros again; `host_cleared` says whether the host's copies already are. */
void vr_coherence_discarded(vr_coherence *state, vr_extent span, bool host_cleared);

#endif
