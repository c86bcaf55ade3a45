/* vramp-bench pool: its command line, cases and subjects. */
#include "cases.h"
#include "output.h"
#include "trace_set.h"

enum {
    QUICK_DIVISOR = 20
};

const subject *const *pool_subjects(const bench *run)
{
    static const subject *const on_host[] = {&subject_vramp, &subject_malloc, NULL};
#ifdef BENCH_CUDA_PEERS
    static const subject *const on_gpu[] = {&subject_vramp, &subject_cuda_malloc,
                                            &subject_cuda_async, &subject_cub, NULL};
#else
    static const subject *const on_gpu[] = {&subject_vramp, NULL};
#endif
    return run->info.backend == VRAMP_BACKEND_HOST ? on_host : on_gpu;
}

size_t pool_scaled(const bench *run, size_t blocks)
{
    return run->quick ? blocks / QUICK_DIVISOR : blocks;
}

static void note_missing_peers(bench *run)
{
    if (!pool_subjects(run)[1])
        report_skip(run->report, "all", "peers", "this program was built without a CUDA toolkit");
}

static const bench_case cases[] = {
    {"pair", case_pair},       {"live", case_live},   {"mixed", case_mixed},
    {"threads", case_threads}, {"holes", case_holes}, {"host_memory", case_host_memory},
    {"traces", case_traces},   {NULL, NULL},
};

static const bench_suite suite = {
    .name = "pool",
    .about = "Measures the pool beside cudaMalloc, cudaMallocAsync and CUB's caching allocator;\n"
             "on host, beside libc's malloc.\n"
             "\n"
             "Cases:\n"
             "  pair         allocate 256 B and free it\n"
             "  live         allocate 10,000 or 30,000 blocks of 256 B, freeing none\n"
             "  mixed        replace a random one of 4,096 blocks of 256 B to 16 MiB\n"
             "  threads      pairs of 256 B to 4 KiB on 16 threads, a stream each\n"
             "  holes        pairs of 256 B to 300 kB among 600 or 60,000 free holes\n"
             "  host_memory  host bytes for each of a million live blocks\n"
             "  traces       memory held, driver calls and least limit on recorded workloads\n"
             "               (with --quick, on the first alone)",
    .example = "vramp-bench pool --case pair --case mixed --json",
    .cases = cases,
    .begin = note_missing_peers,
    .host_bytes = (size_t)80 << 30,
};

int pool_suite_main(bench *run, int argc, char **argv)
{
    const char *folder = NULL;
    const cli_option options[] = {
        {"traces", "DIR", "replay its *.csv and *.csv.gz files (default: ./traces, if it exists)",
         &folder},
        {0},
    };
    int status = bench_parse(run, &suite, options, argc, argv);
    if (status != CLI_PROCEED)
        return status;

    /* Read now, so that a bad file is refused before the long part. */
    trace_set traces = {0};
    if (bench_wants(run, "traces"))
        status = trace_set_read(&traces, folder, run->quick ? 1 : SIZE_MAX);
    if (status == CLI_PROCEED)
        status = bench_run(run, &traces);
    trace_set_release(&traces);
    return status;
}
