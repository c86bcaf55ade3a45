/* The phantom's brain, as a function of a place: millimetres from the middle of the field of view,
 * towards the right, the front and the top. The middle is always inside. */
#ifndef VOXFIT_PHANTOM_ANATOMY_H
#define VOXFIT_PHANTOM_ANATOMY_H

#include <stdbool.h>

typedef enum tissue {
    TISSUE_NONE = 0,
    TISSUE_FLUID,
    TISSUE_GREY,
    TISSUE_WHITE,
    TISSUE_THALAMUS,
    TISSUE_STRIATUM,
    TISSUE_PALLIDUM,
    TISSUE_COUNT
} tissue;

tissue anatomy_tissue(const float place[3]);

/* Where a parameter lies in its usual range, from 0 to 1. It is smooth within a tissue, and no two
 * parameters vary alike. */
float anatomy_level(tissue kind, const float place[3], int parameter, bool amplitude);

#endif
