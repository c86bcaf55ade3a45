#include "trace_set.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../measure.h"
#include "options.h"
#include "output.h"

/* The length of the name before its ending, or 0 if the file is no trace. */
static size_t stem_length(const char *name)
{
    static const char *const endings[] = {".csv", ".csv.gz"};
    size_t length = strlen(name);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        size_t ending = strlen(endings[i]);
        if (length > ending && strcmp(name + length - ending, endings[i]) == 0)
            return length - ending;
    }
    return 0;
}

static int is_trace(const struct dirent *file)
{
    return file->d_name[0] != '.' && stem_length(file->d_name) != 0;
}

static int read_one(trace_set *set, const char *folder, const char *file)
{
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    named_trace *next = &set->traces[set->count];
    trace_error error;
    if (!trace_read(path, &next->log, &error))
        return cli_fail(error.out_of_memory ? CLI_EXIT_FAILED : CLI_EXIT_USAGE, "%s: %s", path,
                        error.message);
    snprintf(next->name, sizeof next->name, "%.*s", (int)stem_length(file), file);
    set->count++;
    return CLI_PROCEED;
}

int trace_set_read(trace_set *set, const char *folder, size_t most)
{
    const bool is_default = folder == NULL;
    if (is_default)
        folder = "traces";

    struct dirent **files;
    int found = scandir(folder, &files, is_trace, alphasort);
    if (found < 0 && is_default && (errno == ENOENT || errno == ENOTDIR))
        return CLI_PROCEED;
    if (found < 0)
        return cli_fail(CLI_EXIT_USAGE, "--traces: %s: %s", folder, strerror(errno));

    int status = CLI_PROCEED;
    if (found == 0 && !is_default)
        status = cli_fail(CLI_EXIT_USAGE, "--traces: %s holds no *.csv or *.csv.gz file", folder);
    set->traces = measure_calloc((size_t)found, sizeof *set->traces);
    for (int i = 0; i < found; i++) {
        if (status == CLI_PROCEED && set->count < most)
            status = read_one(set, folder, files[i]->d_name);
        free(files[i]);
    }
    free(files);
    return status;
}

void trace_set_release(trace_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        trace_release(&set->traces[i].log);
    free(set->traces);
    *set = (trace_set){0};
}
