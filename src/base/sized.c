#include "base/sized.h"

#include "base/arithmetic.h"
#include "base/error.h"

#include <string.h>

/* No struct of ours will come near this; a larger size was left uninitialised. */
#define LARGEST_STRUCT 4096

static vramp_status size_of(const void *theirs, size_t *size)
{
    memcpy(size, theirs, sizeof *size);
    /* Every struct has a field after its size, so a pointer's size is a slip. */
    if (*size <= sizeof *size || *size > LARGEST_STRUCT)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "struct_size is %zu: set it to the struct's sizeof",
                       *size);
    return VRAMP_OK;
}

vramp_status vr_sized_read(void *ours, size_t our_size, const void *theirs)
{
    memset(ours, 0, our_size);
    if (!theirs)
        return VRAMP_OK;
    size_t size;
    VR_TRY(size_of(theirs, &size));
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return vr_fail(VRAMP_ERROR_ARGUMENT, "an option is set that vramp %s does not have",
                           vramp_version());
    memcpy(ours, theirs, vr_min(size, our_size));
    return VRAMP_OK;
}

vramp_status vr_sized_write(void *theirs, const void *ours, size_t our_size)
{
    size_t size;
    VR_TRY(size_of(theirs, &size));
    memset(theirs, 0, size);
    memcpy(theirs, ours, vr_min(size, our_size));
    memcpy(theirs, &size, sizeof size);
    return VRAMP_OK;
}
