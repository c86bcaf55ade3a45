/* A map at a glance: axial, coronal and sagittal slices through the middle of the mask, with a
 * colour bar. The subject's left is on the left. */
#ifndef VOXFIT_FILES_PREVIEW_H
#define VOXFIT_FILES_PREVIEW_H

#include "files/results.h"

/* What the pictures of one scan's maps have in common. */
typedef struct preview preview;

/* The scan must outlast it. Either way, *out is for preview_destroy. */
vramp_status preview_create(const scan *input, preview **out);

/* NULL is allowed. */
void preview_destroy(preview *self);

/* Threads may write different files at once. */
vramp_status preview_write(const preview *self, const map *subject, folder_file *file);

#endif
