/* How each volume was acquired, from options as people type them. */
#ifndef VOXFIT_FILES_PROTOCOL_H
#define VOXFIT_FILES_PROTOCOL_H

#include "base/status.h"

#include <voxfit/model.h>

/* The texts of --te, --tr, --flip and --values; each may be NULL. */
typedef struct protocol_options {
    const char *te, *tr, *flip, *values;
} protocol_options;

/* For a phantom, which has no files: all the echoes at each flip angle, or one point for each
 * value. `needs` is the model's. The caller frees *points. */
vramp_status protocol_invent(const protocol_options *options, unsigned needs, voxfit_point **points,
                             size_t *count);

#endif
