/* A tally: the sum, least and greatest of many numbers, kept in integers. Nothing is rounded before
 * it is read, so neither the order of the terms nor their grouping can change it.
 *
 * The kernel in cuda_kernels.c does the same as vr_tally_add. */
#ifndef VR_TALLY_H
#define VR_TALLY_H

#include <stddef.h>
#include <stdint.h>

/* Doubles span 66 digits of 32 bits; two more take the carries of 2^64 terms. */
#define VR_TALLY_DIGITS 68

/* More terms than this between two merges could overflow a digit. */
#define VR_TALLY_TERMS ((size_t)INT32_MAX)

/* Zeroed is empty. */
typedef struct vr_tally {
    int64_t digits[VR_TALLY_DIGITS]; /* the lowest counts the least double, 2^-1074 */
    /* The greatest key, and the greatest inverted key. Keys sort as their doubles do, with NaNs
     * beyond both infinities, so these also tell of terms that are not finite. */
    uint64_t most, least;
} vr_tally;

void vr_tally_add(vr_tally *tally, double term);
void vr_tally_merge(vr_tally *into, const vr_tally *from);

/* Rounded to nearest, ties to even. */
double vr_tally_sum(const vr_tally *tally);
double vr_tally_least(const vr_tally *tally);
double vr_tally_most(const vr_tally *tally);

#endif
