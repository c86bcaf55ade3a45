/* Gives each volume its settings, from options and sidecars. */
#ifndef VOXFIT_FILES_ASSIGN_H
#define VOXFIT_FILES_ASSIGN_H

#include "files/source.h"

/* `volumes` is the files' total, at most MOST_NUMBERS. The files may be reordered, with a note; the
 * points follow the new order. The caller frees *points. */
vramp_status assign_points(source **files, size_t count, size_t volumes,
                           const protocol_options *options, unsigned needs, voxfit_point **points);

#endif
