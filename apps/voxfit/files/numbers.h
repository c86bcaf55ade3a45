/* Lists of numbers as people type and paste them: 4,8,12ms or [4 8 12] ms or 2:2:64ms. */
#ifndef VOXFIT_FILES_NUMBERS_H
#define VOXFIT_FILES_NUMBERS_H

#include "base/status.h"

#define MOST_NUMBERS 32767 /* as many volumes as NIfTI-1 holds */

typedef struct unit {
    const char *name; /* NULL ends a table */
    double scale;
} unit;

typedef struct numbers {
    double *at;
    size_t count;
    double scale; /* of the last unit that was stated, or 0 if none was */
} numbers;

/* A unit covers the bare numbers before it, and the last covers those after it too. The numbers
 * come scaled. out->at has room for MOST_NUMBERS; the caller frees it, also after a failure. */
vramp_status numbers_parse(const char *option, const char *text, const unit *units, numbers *out);

#endif
