/* Environment variables. An empty one counts as unset. */
#ifndef VR_SETTING_H
#define VR_SETTING_H

#include <stdlib.h>

static inline const char *vr_setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

#endif
