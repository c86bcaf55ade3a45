/* The pool suite's cases. In each, every subject gets a fresh allocator and the same seeded
 * requests, and gives its memory back before the next one starts. */
#ifndef VRAMP_BENCH_POOL_CASES_H
#define VRAMP_BENCH_POOL_CASES_H

#include "../suite.h"
#include "subject.h"

enum {
    POOL_SEED = 1,
    SMALLEST_BYTES = 256
};

/* Ours first, then the peers that this device and build have. NULL ends the list. */
const subject *const *pool_subjects(const bench *run);

/* A number of blocks, which --quick makes smaller. */
size_t pool_scaled(const bench *run, size_t blocks);

/* The cost of a call on one thread. */
void case_pair(bench *run);
void case_live(bench *run);
void case_mixed(bench *run);
void case_holes(bench *run);

void case_threads(bench *run);
void case_host_memory(bench *run);

/* The input is a trace_set. */
void case_traces(bench *run);

#endif
