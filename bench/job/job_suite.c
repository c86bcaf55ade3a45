/* vramp-bench job: its command line and cases. */
#include <stdlib.h>

#include "cases.h"
#include "output.h"

enum {
    MOST_THREADS = 256
};

static const bench_case cases[] = {
    {"peak", case_peak},           {"planning", case_planning},
    {"compute", case_compute},     {"copy", case_copy},
    {"pinned", case_pinned},       {"host_memory", case_job_host_memory},
    {"partition", case_partition}, {"rounds", case_rounds},
    {"oversize", case_oversize},   {NULL, NULL},
};

static const bench_suite suite = {
    .name = "job",
    .about = "Measures jobs beside their peers and targets, and verifies every result.\n"
             "A lead of 1 or more over a target meets it.\n"
             "\n"
             "Cases:\n"
             "  peak         predicted against true peak of live bytes\n"
             "  planning*    the share of a ten-second job that goes to probes and plans\n"
             "  compute*     a compute-bound job of 8 times its limit, against all data resident\n"
             "  copy*        a copy-bound job, against a loop of cudaMemcpy, kernel, cudaMemcpy\n"
             "  pinned*      the same on pinned arrays, against the link's two-way rate\n"
             "  host_memory  host memory beyond the arrays, for two sizes of job\n"
             "  partition    packed partitions of --mask, without a halo and with one\n"
             "  rounds*      a 7-point stencil over many rounds, against the bare kernel\n"
             "  oversize     a tenth more data than the device has; runs only if named\n"
             "* On host, only with --quick.",
    .example = "vramp-bench job --case copy --threads 8 --staging 64MiB",
    .cases = cases,
    .host_bytes = GIB,
    .has_kernels = true,
};

int job_suite_main(bench *run, int argc, char **argv)
{
    const char *mask = NULL;
    const char *shape = NULL;
    const char *threads = NULL;
    const char *staging = NULL;
    const cli_option options[] = {
        {"mask", "FILE", "the mask to partition: raw bytes in C order, nonzero inside", &mask},
        {"shape", "Z,Y,X", "the mask's shape; X varies fastest", &shape},
        {"threads", "N", "that gather and scatter (default: the library's)", &threads},
        {"staging", "SIZE", "pinned memory for each job (default: the library's)", &staging},
        {0},
    };
    int status = bench_parse(run, &suite, options, argc, argv);
    if (status != CLI_PROCEED)
        return status;

    job_input input = {0};
    uint64_t thread_count = 0;
    if (!cli_parse_count("--threads", threads, 1, MOST_THREADS, &thread_count) ||
        !cli_parse_size("--staging", staging, 0, &input.staging_bytes))
        return CLI_EXIT_USAGE;
    input.threads = thread_count;
    status = mask_file_read(&input.mask, mask, shape);
    if (status == CLI_PROCEED)
        status = bench_run(run, &input);
    free(input.mask.bytes);
    return status;
}
