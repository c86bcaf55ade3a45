/* vramp-bench managed: its command line and cases. */
#include "trial.h"

static const bench_case cases[] = {
    {"to-device", case_to_device},
    {"to-host", case_to_host},
    {"sparse-to-device", case_sparse_to_device},
    {"sparse-to-host", case_sparse_to_host},
    {"resident", case_resident},
    {"scan", case_scan},
    {NULL, NULL},
};

static const bench_suite suite = {
    .name = "managed",
    .about = "Measures a warm managed buffer of 512 MiB beside pinned cudaMemcpy, and verifies\n"
             "its contents. A lead of 1 or more over a target meets it.\n"
             "\n"
             "Cases:\n"
             "  to-device*        an acquire when every page is dirty\n"
             "  to-host*          a host acquire, a prefetch, and plain sequential reads\n"
             "  sparse-to-device  bytes copied / bytes touched, when the CPU writes 1 page in 256\n"
             "  sparse-to-host    the same when it reads them\n"
             "  resident*         an acquire and a release that move nothing\n"
             "  scan*             kernels read 2 GiB through a limit of 512 MiB\n"
             "* On host, only with --quick.",
    .example = "vramp-bench managed --case scan --json",
    .cases = cases,
    .has_kernels = true,
};

int managed_suite_main(bench *run, int argc, char **argv)
{
    const int status = bench_parse(run, &suite, (const cli_option[]){{0}}, argc, argv);
    return status == CLI_PROCEED ? bench_run(run, NULL) : status;
}
