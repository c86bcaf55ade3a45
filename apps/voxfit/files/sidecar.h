/* BIDS sidecars: the JSON file that has an image's name. */
#ifndef VOXFIT_FILES_SIDECAR_H
#define VOXFIT_FILES_SIDECAR_H

#include "files/source.h"

/* Fills in all but `image`; of `stated`, the settings in `needs`. To have no sidecar is no failure.
 * Refuses an image that is not a magnitude. The caller frees `stated`, come what may. */
vramp_status sidecar_read(source *self, unsigned needs);

#endif
