#include "report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"
#include "output.h"

typedef enum outcome {
    MEASURED,
    SKIPPED,
    FAILED
} outcome;

typedef struct entry {
    struct entry *next;
    outcome outcome;
    char case_name[320];
    const char *subject;
    double value;            /* if measured */
    const report_unit *unit; /* if measured */
    char reason[768];        /* if not */
} entry;

struct report {
    const char *suite;
    const vramp_device_info *device;
    bool quick;
    bool failed;
    entry *entries; /* those of one case are adjacent */
};

report *report_begin(const char *suite, const vramp_device_info *device, bool quick)
{
    report *self = measure_calloc(1, sizeof *self);
    *self = (report){.suite = suite, .device = device, .quick = quick};
    return self;
}

/* Goes after the case's other entries, or last if there are none. */
static entry *add_entry(report *self, outcome how, const char *case_name, const char *subject)
{
    entry **link = &self->entries;
    while (*link && strcmp((*link)->case_name, case_name) != 0)
        link = &(*link)->next;
    while (*link && strcmp((*link)->case_name, case_name) == 0)
        link = &(*link)->next;

    entry *added = measure_calloc(1, sizeof *added);
    *added = (entry){.next = *link, .outcome = how, .subject = subject};
    snprintf(added->case_name, sizeof added->case_name, "%s", case_name);
    *link = added;
    return added;
}

static const char *outcome_text(outcome how)
{
    return how == SKIPPED ? "skipped" : "failed";
}

static void add_gap(report *self, outcome how, const char *case_name, const char *subject,
                    const char *reason)
{
    entry *gap = add_entry(self, how, case_name, subject);
    snprintf(gap->reason, sizeof gap->reason, "%s", reason);
    cli_note("%s, %s: %s: %s", case_name, subject, outcome_text(how), reason);
}

void report_skip(report *self, const char *case_name, const char *subject, const char *reason)
{
    add_gap(self, SKIPPED, case_name, subject, reason);
}

void report_failure(report *self, const char *case_name, const char *subject, const char *reason)
{
    add_gap(self, FAILED, case_name, subject, reason);
    self->failed = true;
}

void report_row(report *self, const char *case_name, const char *subject, double value,
                const report_unit *unit)
{
    if (!isfinite(value)) {
        report_failure(self, case_name, subject, "the result is not a finite number");
        return;
    }
    entry *row = add_entry(self, MEASURED, case_name, subject);
    row->value = value;
    row->unit = unit;
    cli_note("%s, %s: %.*f %s", case_name, subject, unit->decimals, value, unit->name);
}

/* How many times better ours is than this row, or NAN if there is nothing to compare. */
static double our_lead(const report *self, const entry *peer)
{
    for (const entry *ours = self->entries; ours; ours = ours->next) {
        if (ours == peer || ours->outcome != MEASURED || strcmp(ours->subject, REPORT_OURS) != 0 ||
            strcmp(ours->case_name, peer->case_name) != 0)
            continue;
        return peer->unit->higher_is_better ? ours->value / peer->value : peer->value / ours->value;
    }
    return NAN;
}

static void print_table(const report *self)
{
    int width = (int)strlen("case");
    for (const entry *at = self->entries; at; at = at->next)
        if ((int)strlen(at->case_name) > width)
            width = (int)strlen(at->case_name);

    printf("vramp-bench %s on %s (%s), %d CPUs%s\n\n", self->suite, self->device->name,
           self->device->model, measure_cpu_count(),
           self->quick ? "; a quick run, whose figures mean little" : "");
    printf("%-*s  %-15s %12s  %-9s %12s\n", width, "case", "subject", "value", "unit",
           "vramp's lead");
    for (const entry *at = self->entries; at; at = at->next) {
        printf("%-*s  %-15s ", width, at->case_name, at->subject);
        if (at->outcome != MEASURED) {
            printf("%s: %s\n", outcome_text(at->outcome), at->reason);
            continue;
        }
        printf("%12.*f  ", at->unit->decimals, at->value);
        double lead = our_lead(self, at);
        if (isfinite(lead))
            printf("%-9s %11.2fx\n", at->unit->name, lead);
        else
            printf("%s\n", at->unit->name);
    }
    printf("\nThe lead is how many times better vramp is; below 1, the peer is better.\n");
}

static json_t *entry_json(const entry *at)
{
    if (at->outcome == MEASURED)
        return json_pack("{s:o, s:s, s:f, s:s}", "case", cli_json_text(at->case_name), "subject",
                         at->subject, "value", at->value, "unit", at->unit->name);
    return json_pack("{s:o, s:s, s:o}", "case", cli_json_text(at->case_name), "subject",
                     at->subject, "reason", cli_json_text(at->reason));
}

static json_t *entries_json(const report *self, outcome how)
{
    json_t *array = json_array();
    for (const entry *at = self->entries; at; at = at->next) {
        if (at->outcome == how && json_array_append_new(array, entry_json(at)) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static json_t *report_json(const report *self)
{
    return json_pack("{s:b, s:s, s:s, s:o, s:i, s:b, s:o, s:o, s:o}", "ok", !self->failed, "suite",
                     self->suite, "device", self->device->name, "model",
                     cli_json_text(self->device->model), "cpus", measure_cpu_count(), "quick",
                     self->quick, "rows", entries_json(self, MEASURED), "skipped",
                     entries_json(self, SKIPPED), "failed", entries_json(self, FAILED));
}

int report_finish(report *self)
{
    int status = self->failed ? CLI_EXIT_FAILED : CLI_EXIT_DONE;
    if (cli_wants_json())
        status = cli_print_json(report_json(self), status);
    else
        print_table(self);

    while (self->entries) {
        entry *first = self->entries;
        self->entries = first->next;
        free(first);
    }
    free(self);
    return status;
}
