#ifndef VOXFIT_BASE_SORT_H
#define VOXFIT_BASE_SORT_H

#include <stddef.h>

/* From the least up. None is NaN. */
void sort_floats(float *values, size_t count);

#endif
