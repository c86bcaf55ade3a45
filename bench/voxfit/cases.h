/* The voxfit suite's cases. Their input is the name of the Python program. */
#ifndef VRAMP_BENCH_VOXFIT_CASES_H
#define VRAMP_BENCH_VOXFIT_CASES_H

#include "../suite.h"

void case_tv(bench *run);
void case_large(bench *run);

/* What it costs to split a fit. */
void case_mcmc(bench *run);
void case_adam(bench *run);
void case_tv_split(bench *run);

#endif
