/* A suite's results: rows, and what was skipped or failed. Each is noted on standard error as it
 * comes, and all are printed at the end as a table or as JSON. */
#ifndef VRAMP_BENCH_REPORT_H
#define VRAMP_BENCH_REPORT_H

#include <stdbool.h>

#include <vramp/vramp.h>

/* The subject that peers are compared with. */
#define REPORT_OURS "vramp"

typedef struct report report;

typedef struct report_unit {
    const char *name;
    int decimals; /* in the table */
    bool higher_is_better;
} report_unit;

/* The arguments must outlive the report. */
report *report_begin(const char *suite, const vramp_device_info *device, bool quick);

/* Copies `case_name`; `subject` and `unit` must outlive the report. */
void report_row(report *self, const char *case_name, const char *subject, double value,
                const report_unit *unit);

/* A skip leaves the exit status at 0. A failure makes it 1, and the other cases still run. */
void report_skip(report *self, const char *case_name, const char *subject, const char *reason);
void report_failure(report *self, const char *case_name, const char *subject, const char *reason);

/* Prints the report and releases it. Returns the exit status. */
int report_finish(report *self);

#endif
