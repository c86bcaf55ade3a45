/* A clock for measuring, which never steps. */
#ifndef VR_CLOCK_H
#define VR_CLOCK_H

#include <time.h>

static inline double vr_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
