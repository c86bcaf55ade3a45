#include "measure.h"

#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "mix.h"
#include "output.h"

void measure_sleep(double seconds)
{
    struct timespec left = {.tv_sec = (time_t)seconds, .tv_nsec = (long)(fmod(seconds, 1) * 1e9)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double measure_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

bool measure_resident_bytes(size_t *out)
{
    /* Pages that libc kept from earlier work would otherwise hide later growth. */
    malloc_trim(0);

    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return false;
    char line[128];
    const char *second_field = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    fclose(file);
    if (!second_field)
        return false;
    *out = strtoull(second_field, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
    return *out != 0;
}

int measure_cpu_count(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 0;
}

void *measure_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        exit(cli_finish(cli_fail(CLI_EXIT_FAILED, "out of host memory")));
    return memory;
}

static uint64_t draw(draw_state *state)
{
    uint64_t bits = mix_bits(state->counter);
    state->counter += MIX_STEP;
    return bits;
}

size_t draw_uniform(draw_state *state, size_t low, size_t high)
{
    return low + draw(state) % (high - low + 1);
}

size_t draw_log_uniform(draw_state *state, size_t low, size_t high)
{
    double fraction = (double)(draw(state) >> 11) * 0x1p-53;
    return (size_t)llround((double)low * pow((double)high / (double)low, fraction));
}
