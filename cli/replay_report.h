/* What `vramp replay` prints: a table, or one JSON object. */
#ifndef VRAMP_CLI_REPLAY_REPORT_H
#define VRAMP_CLI_REPLAY_REPORT_H

#include "replay.h"

typedef struct replay_report {
    const char *trace_name;
    const trace_log *log;
    const replay_options *options;
    vramp_device_info device;
    replay_result result; /* its failure may also be the search's, or a refusal to start */
    bool has_least_limit;
    size_t least_limit_bytes;
} replay_report;

/* Prints the figures, and any failure. Returns the exit status. */
int replay_report_print(const replay_report *report);

#endif
