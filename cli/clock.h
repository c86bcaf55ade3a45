/* Seconds on the monotonic clock. */
#ifndef VRAMP_CLI_CLOCK_H
#define VRAMP_CLI_CLOCK_H

#include <time.h>

static inline double clock_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

#endif
