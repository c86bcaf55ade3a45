/* What every suite measures with: a clock, seeded random numbers, medians and the resident set. */
#ifndef VRAMP_BENCH_MEASURE_H
#define VRAMP_BENCH_MEASURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "clock.h"

void measure_sleep(double seconds);

/* Sorts `values`, of which there is at least one. */
double measure_median(double *values, size_t count);

/* This process's resident set, after libc has returned its free pages. False if unreadable. */
bool measure_resident_bytes(size_t *out);

/* The CPUs that this process may run on, or 0 if unknown. */
int measure_cpu_count(void);

/* Zeroed memory for the benchmark's own use. Exits if there is none. */
void *measure_calloc(size_t count, size_t size);

/* Any value is a good seed. */
typedef struct draw_state {
    uint64_t counter;
} draw_state;

/* Both include their bounds. */
size_t draw_uniform(draw_state *state, size_t low, size_t high);
size_t draw_log_uniform(draw_state *state, size_t low, size_t high);

#endif
