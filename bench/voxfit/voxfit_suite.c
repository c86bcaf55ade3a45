/* vramp-bench voxfit: its command line and cases. */
#include "cases.h"
#include "trial.h"

static const bench_case cases[] = {
    {"tv", case_tv},       {"mcmc", case_mcmc}, {"adam", case_adam}, {"tv_split", case_tv_split},
    {"large", case_large}, {NULL, NULL},
};

static const bench_suite suite = {
    .name = "voxfit",
    .about = "Times fits of a 1 mm whole-brain phantom with 8 echoes, from host memory to host\n"
             "memory. Every split fit must give the bits of the unsplit one.\n"
             "A lead of 1 or more over a target meets it.\n"
             "\n"
             "Cases (on host, only with --quick):\n"
             "  tv        1,000 Adam iterations with 3D total variation, against PyTorch\n"
             "  mcmc      20,000 steps in an eighth of the memory they need, against unsplit\n"
             "  adam      the same for 1,000 Adam iterations, and for Adam with its stopping test\n"
             "  tv_split  the cost of splitting total variation, by iterations per round\n"
             "  large     mwi at 0.5 mm with 32 echoes, in 2 GiB; runs only if named",
    .example = "vramp-bench voxfit --case tv --python venv/bin/python",
    .cases = cases,
    .host_bytes = GIB,
    .has_kernels = true,
};

int voxfit_suite_main(bench *run, int argc, char **argv)
{
    const char *python = "python3";
    const cli_option options[] = {
        {"python", "PROGRAM", "runs the peer, which needs torch and numpy (default: python3)",
         &python},
        {0},
    };
    const int status = bench_parse(run, &suite, options, argc, argv);
    return status == CLI_PROCEED ? bench_run(run, python) : status;
}
