#include "suite.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"
#include "output.h"

enum {
    COMMON_OPTIONS = 3,
    MAX_OWN_OPTIONS = 8
};

static uint32_t case_bit(const bench_suite *suite, const char *name)
{
    for (unsigned i = 0; suite->cases[i].name; i++)
        if (strcmp(suite->cases[i].name, name) == 0)
            return UINT32_C(1) << i;
    return 0;
}

static bool choose_case(bench *run, const char *name)
{
    uint32_t bit = case_bit(run->suite, name);
    if (!bit)
        cli_fail(CLI_EXIT_USAGE, "--case: there is no case '%s'; see '%s --help'", name,
                 run->command);
    run->chosen |= bit;
    return bit != 0;
}

/* The parser keeps only an option's last value, so find the others on the line that it accepted. */
static bool choose_repeated_cases(bench *run, int argc, char **argv)
{
    static const char joined[] = "--case=";
    for (int i = 1; i < argc; i++) {
        const char *name = NULL;
        if (strcmp(argv[i], "--case") == 0 && i + 1 < argc)
            name = argv[++i];
        else if (strncmp(argv[i], joined, strlen(joined)) == 0)
            name = argv[i] + strlen(joined);
        if (name && !choose_case(run, name))
            return false;
    }
    return true;
}

int bench_parse(bench *run, const bench_suite *suite, const cli_option *own, int argc, char **argv)
{
    *run = (bench){.suite = suite};
    snprintf(run->command, sizeof run->command, "vramp-bench %s", suite->name);

    const char *last_case = NULL;
    const char *quick = NULL;
    cli_option options[COMMON_OPTIONS + MAX_OWN_OPTIONS + 1] = {
        {"device", "NAME", "host, cuda or cuda:N (default: $VRAMP_DEVICE, else a GPU, else host)",
         &run->device_name},
        {"case", "NAME", "run only this case; may be repeated", &last_case},
        {"quick", NULL, "smaller, shorter cases: a check that all works, not a measurement",
         &quick},
    };
    for (int i = 0; own[i].name; i++) {
        assert(i < MAX_OWN_OPTIONS);
        options[COMMON_OPTIONS + i] = own[i];
    }
    const cli_command command = {.name = run->command,
                                 .operands = "",
                                 .about = suite->about,
                                 .example = suite->example,
                                 .options = options};
    int first_operand;
    int status = cli_parse(&command, argc, argv, &first_operand);
    if (status != CLI_PROCEED)
        return status;

#ifndef BENCH_CUDA_PEERS
    if (suite->has_kernels && !run->device_name && !getenv("VRAMP_DEVICE"))
        run->device_name = "host";
#endif
    run->quick = quick != NULL;
    if (last_case && !(choose_case(run, last_case) && choose_repeated_cases(run, argc, argv)))
        return CLI_EXIT_USAGE;
    return CLI_PROCEED;
}

bool bench_wants(const bench *run, const char *case_name)
{
    return !run->chosen || (run->chosen & case_bit(run->suite, case_name));
}

static int run_cases(bench *run)
{
    cli_note_device(&run->info);
    run->report = report_begin(run->suite->name, &run->info, run->quick);
    if (run->suite->begin)
        run->suite->begin(run);
    for (const bench_case *next = run->suite->cases; next->name; next++) {
        if (!bench_wants(run, next->name))
            continue;
        double start = clock_seconds();
        next->run(run);
        cli_note("%s took %.1f s", next->name, clock_seconds() - start);
    }
    return report_finish(run->report);
}

int bench_run(bench *run, const void *input)
{
    const vramp_device_options options = {.struct_size = sizeof options,
                                          .name = run->device_name,
                                          .host_bytes = run->suite->host_bytes};
    run->input = input;
    run->info.struct_size = sizeof run->info;
    vramp_status opened = vramp_device_open(&options, &run->device);
    if (opened == VRAMP_OK)
        opened = vramp_device_query(run->device, &run->info);
    int status = opened == VRAMP_OK ? run_cases(run) : cli_fail_status(opened);
    vramp_device_close(run->device);
    return status;
}

bool bench_has_room(bench *run, const char *case_name, const char *subject, size_t bytes)
{
    if (bytes <= run->info.limit_bytes)
        return true;
    char reason[128];
    snprintf(reason, sizeof reason, "needs %s, and the device's limit is %s",
             vramp_size_format(bytes).text, vramp_size_format(run->info.limit_bytes).text);
    report_skip(run->report, case_name, subject, reason);
    return false;
}
