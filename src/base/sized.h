/* Public structs start with their size, so that the caller's may be older or newer than ours. */
#ifndef VR_SIZED_H
#define VR_SIZED_H

#include <vramp/base.h>

/* Copies the caller's options (NULL: none) over defaults of zero. Fields that we do not know must
 * be zero. */
vramp_status vr_sized_read(void *ours, size_t our_size, const void *theirs);

/* Copies as much of a result as the caller has room for. Fields that we do not know become zero. */
vramp_status vr_sized_write(void *theirs, const void *ours, size_t our_size);

#endif
