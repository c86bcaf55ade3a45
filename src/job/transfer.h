/* Transfers: moving fields along a route, in one direction, on one stream.
 *
 * Pinned arrays whose layout suits the copy engine go directly. The rest go in stretches, each of
 * which one thread gathers or scatters in a small pinned buffer while the others' are copied. So
 * pinned memory depends on the number of threads, and not on the size of a segment. */
#ifndef VR_TRANSFER_H
#define VR_TRANSFER_H

#include "device/device.h"
#include "job/crew.h"
#include "job/gather.h"

typedef struct vr_buffer vr_buffer;

/* Used by one transfer at a time. */
typedef struct vr_link {
    vramp_stream *stream;
    bool inward; /* to the device */
    bool poison;
    vr_crew *crew;
    const atomic_bool *stop; /* if set and true, a transfer gives up */
    size_t buffer_bytes, most_buffers;
    atomic_size_t buffers;
    vr_buffer *oldest, *newest; /* those that no thread has */
} vr_link;

typedef struct vr_traffic {
    size_t bytes, direct_bytes;
    double host_seconds; /* of gathering or scattering, over all threads */
} vr_traffic;

/* What a buffer needs to hold `places` of these fields. */
size_t vr_link_bytes_for(const vr_fields *fields, unsigned roles, size_t places);

/* Frees the buffers, which waits for the device. */
vramp_status vr_link_release(vr_link *link);

/* Staged fields have reached the host when it returns; all other copies are only queued. Adds to
 * `traffic`, and changes the order of `cargo`. */
vramp_status vr_transfer(vr_link *link, const vr_route *route, vr_cargo *cargo, size_t count,
                         vr_traffic *traffic);

/* ---- direct.c ---- */

/* Queues a pitched copy in the link's direction. */
vramp_status vr_link_copy(const vr_link *link, char *host, size_t host_pitch, char *device,
                          size_t device_pitch, size_t width, size_t rows);

bool vr_direct_suits(const vr_link *link, const vr_route *route, const vr_cargo *cargo);
vramp_status vr_direct_copy(const vr_link *link, const vr_route *route, const vr_cargo *cargo,
                            size_t *bytes);

#endif
