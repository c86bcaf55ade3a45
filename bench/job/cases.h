/* The job suite's cases. Each job gets a fresh pool, and its results are checked outside the
 * timing. A target is a row like a peer's, so a lead of 1 or more meets it. */
#ifndef VRAMP_BENCH_JOB_CASES_H
#define VRAMP_BENCH_JOB_CASES_H

#include "../suite.h"
#include "mask_file.h"

#define REPORT_TARGET "target"

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

enum {
    REPEATS = 3 /* of which the median counts */
};

/* The input of every case. */
typedef struct job_input {
    size_t threads, staging_bytes; /* as in a job's options */
    mask_file mask;
} job_input;

void case_peak(bench *run);
void case_planning(bench *run);
void case_job_host_memory(bench *run);
void case_partition(bench *run);
void case_rounds(bench *run);
void case_oversize(bench *run);

/* The speed of one pass over more data than the limit. */
void case_compute(bench *run);
void case_copy(bench *run);
void case_pinned(bench *run);

#endif
