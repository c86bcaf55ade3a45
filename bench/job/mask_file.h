/* The volume that --mask and --shape name: a byte for each position, in C order. */
#ifndef VRAMP_BENCH_JOB_MASK_FILE_H
#define VRAMP_BENCH_JOB_MASK_FILE_H

#include <stddef.h>
#include <stdint.h>

typedef struct mask_file {
    uint8_t *bytes; /* NULL if neither option was given */
    size_t shape[3];
    size_t items; /* the bytes that are not zero */
} mask_file;

/* Returns CLI_PROCEED, or the exit status after an error. Free `bytes` either way. */
int mask_file_read(mask_file *self, const char *path, const char *shape);

#endif
