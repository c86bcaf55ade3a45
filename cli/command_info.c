/* vramp info: the devices and their memory. */
#include "commands.h"
#include "options.h"
#include "output.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct entry {
    vramp_device_info info; /* only the name, if there is an error */
    vramp_status status;
    char error[512];
} entry;

/* A NULL name leaves the choice to VRAMP_DEVICE, so that an error names the variable. */
static void look_at(const char *name, entry *e)
{
    vramp_device_options options = {.struct_size = sizeof options, .name = name};
    vramp_device *device = NULL;
    e->info.struct_size = sizeof e->info;
    e->status = vramp_device_open(&options, &device);
    if (e->status == VRAMP_OK)
        e->status = vramp_device_query(device, &e->info);
    if (e->status != VRAMP_OK) {
        snprintf(e->error, sizeof e->error, "%s", vramp_error_message());
        snprintf(e->info.name, sizeof e->info.name, "%.15s", name ? name : "");
    }
    vramp_device_close(device);
}

static json_t *entry_as_json(const entry *e)
{
    const vramp_device_info *info = &e->info;
    if (e->status != VRAMP_OK)
        return json_pack("{s:s, s:o}", "name", info->name, "error", cli_json_text(e->error));
    return json_pack("{s:s, s:o, s:s, s:I, s:I, s:I, s:I, s:i, s:b}", "name", info->name, "model",
                     cli_json_text(info->model), "backend",
                     info->backend == VRAMP_BACKEND_CUDA ? "cuda" : "host", "total_bytes",
                     (json_int_t)info->total_bytes, "free_bytes", (json_int_t)info->free_bytes,
                     "others_bytes", (json_int_t)info->others_bytes, "limit_bytes",
                     (json_int_t)info->limit_bytes, "driver_version", info->driver_version,
                     "maps_chunks", info->maps_chunks);
}

static int print_json(const entry *entries, int count)
{
    json_t *devices = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(devices, entry_as_json(&entries[i])) != 0) {
            json_decref(devices);
            return cli_print_json(NULL, CLI_EXIT_FAILED);
        }
    return cli_print_json(
        json_pack("{s:b, s:s, s:o}", "ok", true, "version", vramp_version(), "devices", devices),
        CLI_EXIT_DONE);
}

static int print_table(const entry *entries, int count)
{
    static const char format[] = "%-8s %12s %12s %15s %12s  %s%s\n";
    printf(format, "device", "total", "free", "used by others", "limit", "model", "");
    int driver = 0;
    for (int i = 0; i < count; i++) {
        const vramp_device_info *info = &entries[i].info;
        if (entries[i].status != VRAMP_OK) {
            printf("%-8s unavailable: %s\n", info->name, entries[i].error);
            continue;
        }
        printf(format, info->name, vramp_size_format(info->total_bytes).text,
               vramp_size_format(info->free_bytes).text, vramp_size_format(info->others_bytes).text,
               vramp_size_format(info->limit_bytes).text, info->model,
               info->maps_chunks ? "" : " (plain pools only)");
        if (info->backend == VRAMP_BACKEND_CUDA)
            driver = info->driver_version;
    }
    if (driver)
        printf("\nCUDA driver %d.%d. On a GPU, \"used by others\" includes this process's own CUDA "
               "context.\n",
               driver / 1000, driver % 1000 / 10);
    return CLI_EXIT_DONE;
}

static int print_entries(const entry *entries, int count)
{
    return cli_wants_json() ? print_json(entries, count) : print_table(entries, count);
}

static int show_one(const char *name)
{
    entry only = {0};
    look_at(name, &only);
    if (only.status != VRAMP_OK)
        return cli_fail(cli_exit_status(only.status), "%s", only.error);
    return print_entries(&only, 1);
}

/* A GPU that is full or in exclusive use is listed with its error: the others are still news. */
static int show_all(void)
{
    int gpus = 0;
    if (vramp_device_count(&gpus) != VRAMP_OK) {
        cli_note("no GPU can be used: %s", vramp_error_message());
        gpus = 0;
    } else if (gpus == 0) {
        cli_note("no GPU found; 'vramp info --device cuda' says why");
    }
    entry *entries = calloc((size_t)gpus + 1, sizeof *entries);
    if (!entries)
        return cli_fail(CLI_EXIT_FAILED, "not enough host memory");
    int exit_status = CLI_PROCEED;
    for (int i = 0; i <= gpus && exit_status == CLI_PROCEED; i++) {
        char name[24] = "host";
        if (i < gpus)
            snprintf(name, sizeof name, "cuda:%d", i);
        look_at(name, &entries[i]);
        if (cli_exit_status(entries[i].status) == CLI_EXIT_USAGE)
            exit_status = cli_fail(CLI_EXIT_USAGE, "%s", entries[i].error);
    }
    if (exit_status == CLI_PROCEED)
        exit_status = print_entries(entries, gpus + 1);
    free(entries);
    return exit_status;
}

int command_info(int argc, char **argv)
{
    const char *name = NULL;
    const cli_option options[] = {
        {"device", "NAME", "only host, cuda or cuda:N (default: $VRAMP_DEVICE, else all)", &name},
        {0},
    };
    const cli_command command = {
        .name = "vramp info",
        .operands = "",
        .about =
            "Shows each device's memory: total, free, used by others, and the most that vramp\n"
            "would take. On a GPU, \"others\" includes this process's own CUDA context.",
        .example = "vramp info --device cuda:0 --json",
        .options = options,
    };
    int first_operand = 0;
    int exit_status = cli_parse(&command, argc, argv, &first_operand);
    if (exit_status != CLI_PROCEED)
        return exit_status;
    const char *variable = getenv("VRAMP_DEVICE");
    return name || (variable && *variable) ? show_one(name) : show_all();
}
