/* Host arrays with strides. The rest of a job sees such an array as its elements in C order, side
 * by side; only here does an offset into those become an address. */
#ifndef VR_STRIDES_H
#define VR_STRIDES_H

#include <stdbool.h>
#include <vramp/job.h>

typedef struct vr_stride {
    size_t extent;
    ptrdiff_t bytes;
} vr_stride;

/* Runs of consecutive bytes, along as few axes as will do. The innermost is first. */
typedef struct vr_strides {
    size_t run_bytes, count;
    vr_stride axes[];
} vr_strides;

/* Checks that the array has `bytes` in its elements. *out, for vr_free, is NULL if they do lie side
 * by side. */
vramp_status vr_strides_create(const vramp_array *array, size_t bytes, vr_strides **out);

void vr_strides_read(const vr_strides *strides, const char *data, size_t offset, size_t bytes,
                     char *to);

/* With no `from`, fills with 0xFF. */
void vr_strides_write(const vr_strides *strides, char *data, size_t offset, size_t bytes,
                      const char *from);

#endif
