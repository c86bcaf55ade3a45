/* Streams images into a scan's packed arrays. No whole volume of floats is ever held. */
#ifndef VOXFIT_FILES_SCAN_PACK_H
#define VOXFIT_FILES_SCAN_PACK_H

#include "files/scan.h"
#include "files/source.h"

/* The caller frees *mask, also after a failure. */
vramp_status scan_pack_mask(const image *file, uint8_t **mask, size_t *voxels);

/* Given the scan up to `file_count`, fills in the rest, with B1 as the file has it. `mask` and `b1`
 * may be NULL. After a failure the scan is still to be freed. */
vramp_status scan_pack(source *const *files, const image *mask, const image *b1, scan *self);

#endif
