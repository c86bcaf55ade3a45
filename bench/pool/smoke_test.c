/* Runs a quick `vramp-bench pool --json`, and checks the report's shape and what must hold of its
 * values on any machine. It never judges a timing.
 *
 * Usage: bench-pool-test BENCH DEVICE TRACES. Exits with 77 if DEVICE is a GPU and there is none.
 */
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <vramp/vramp.h>

enum {
    EXIT_SKIPPED = 77
};

typedef enum subjects {
    OURS,
    OURS_AND_ASYNC, /* on a GPU */
    EVERYONE
} subjects;

typedef struct expected_row {
    const char *case_name;
    subjects who;
    const char *unit;
    double least;
} expected_row;

/* Far below any real figure: it only tells a measurement from none. */
#define POSITIVE 1e-9

static const expected_row expected_rows[] = {
    {"pair", EVERYONE, "ns", POSITIVE},
    {"live_500", EVERYONE, "ns", POSITIVE},
    {"live_1500", EVERYONE, "ns", POSITIVE},
    {"mixed", EVERYONE, "ns", POSITIVE},
    {"mixed_mean", EVERYONE, "ns", POSITIVE},
    {"threads_16", EVERYONE, "Mpairs/s", POSITIVE},
    {"holes_30", EVERYONE, "ns", POSITIVE},
    {"holes_3000", EVERYONE, "ns", POSITIVE},
    {"holes_ratio", OURS, "x", POSITIVE},
    /* At this scale the resident set can even shrink. */
    {"host_memory_256B", OURS, "B/block", -INFINITY},
    {"host_memory_40KiB", OURS, "B/block", -INFINITY},
    {"bert_streams/held", OURS_AND_ASYNC, "x live", 1},
    {"bert_streams/call_pass3", OURS_AND_ASYNC, "ns", POSITIVE},
    {"bert_streams/least_limit", OURS, "x live", 1},
    {"bert_streams/driver_calls_pass1", OURS, "calls", 1},
    {"bert_streams/driver_calls_pass3", OURS, "calls", 0},
    {"bert_streams/driver_calls_pass3_varied", OURS, "calls", 0},
    {"bert_streams/call_pass3_varied", OURS, "ns", POSITIVE},
    {"bert_streams/held_varied", OURS, "x live", 1},
};

/* Returns the report, or NULL unless the program printed one JSON object and exited with 0. */
static json_t *run_bench(char *bench, char *device, char *traces)
{
    char *argv[] = {bench,    "pool",     "--device", device, "--quick",
                    "--json", "--traces", traces,     NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return NULL;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child;
    const bool spawned = posix_spawn(&child, bench, &actions, NULL, argv, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    json_t *report = json_loadfd(ends[0], 0, NULL);
    close(ends[0]);

    int status;
    if (spawned && waitpid(child, &status, 0) == child && status == 0)
        return report;
    json_decref(report);
    return NULL;
}

static bool has_text(const json_t *object, const char *key, const char *text)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

static bool has_row(const json_t *rows, const expected_row *expected, const char *subject)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *value = json_object_get(row, "value");
        if (has_text(row, "case", expected->case_name) && has_text(row, "subject", subject) &&
            has_text(row, "unit", expected->unit) && json_is_number(value) &&
            json_number_value(value) >= expected->least)
            return true;
    }
    fprintf(stderr, "no row for %s, %s with at least %g %s\n", expected->case_name, subject,
            expected->least, expected->unit);
    return false;
}

static bool takes_part(const char *subject, subjects who)
{
    return who == EVERYONE || strcmp(subject, "vramp") == 0 ||
           (who == OURS_AND_ASYNC && strcmp(subject, "cudaMallocAsync") == 0);
}

static bool has_exactly_the_rows(const json_t *rows, const char *const *all_subjects)
{
    bool right = true;
    size_t count = 0;
    for (size_t i = 0; i < sizeof expected_rows / sizeof *expected_rows; i++) {
        for (const char *const *subject = all_subjects; *subject; subject++) {
            if (!takes_part(*subject, expected_rows[i].who))
                continue;
            right &= has_row(rows, &expected_rows[i], *subject);
            count++;
        }
    }
    if (json_array_size(rows) != count)
        fprintf(stderr, "%zu rows instead of %zu\n", json_array_size(rows), count);
    return right && json_array_size(rows) == count;
}

int main(int argc, char **argv)
{
    static const char *const on_host[] = {"vramp", "malloc", NULL};
    static const char *const on_gpu[] = {"vramp", "cudaMalloc", "cudaMallocAsync", "cub", NULL};
    if (argc != 4) {
        fprintf(stderr, "usage: %s BENCH DEVICE TRACES\n", argv[0]);
        return EXIT_FAILURE;
    }
    const bool is_host = strcmp(argv[2], "host") == 0;
    int gpus;
    if (!is_host && vramp_device_count(&gpus) == VRAMP_OK && gpus == 0) {
        fprintf(stderr, "skipped: there is no GPU\n");
        return EXIT_SKIPPED;
    }

    json_t *report = run_bench(argv[1], argv[2], argv[3]);
    if (!report) {
        fprintf(stderr, "%s failed, or did not print one JSON object\n", argv[1]);
        return EXIT_FAILURE;
    }
    bool right = has_exactly_the_rows(json_object_get(report, "rows"), is_host ? on_host : on_gpu);
    if (!has_text(report, "device", argv[2])) {
        fprintf(stderr, "the report does not name the device %s\n", argv[2]);
        right = false;
    }
    json_decref(report);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
