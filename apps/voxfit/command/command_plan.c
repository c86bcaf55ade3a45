/* voxfit plan: how a mask would be split, with no device and no fit. */
#include "base/interrupt.h"
#include "command/commands.h"
#include "files/scan.h"
#include "fit/split.h"
#include "options.h"
#include "output.h"

#include <stdlib.h>

#define MOST_ROWS 20

typedef struct plan {
    uint64_t max_voxels, halo;
    geometry grid;
    uint8_t *mask;
    size_t voxels;
    /* From the walk. */
    size_t segments, least_core, most_core, halo_voxels;
    vramp_segment rows[MOST_ROWS];
    json_t *list; /* with --json */
    vramp_status status;
} plan;

static int visit(void *context, const vramp_segment *segment)
{
    plan *p = context;
    if (p->segments == 0 || segment->core_items < p->least_core)
        p->least_core = segment->core_items;
    if (segment->core_items > p->most_core)
        p->most_core = segment->core_items;
    p->halo_voxels += segment->halo_items;
    if (p->segments < MOST_ROWS)
        p->rows[p->segments] = *segment;
    p->segments++;
    p->status = cli_wants_json() && split_list_segment(p->list, segment) != 0
                    ? NO_MEMORY("the list of segments")
                    : interrupt_check();
    return p->status != VRAMP_OK;
}

static vramp_status split(plan *p)
{
    vramp_job_options options = split_domain(&p->grid, p->mask);
    options.max_items = p->max_voxels;
    for (size_t axis = 0; axis < options.dimensions; axis++)
        options.halo[axis] = p->halo;
    vramp_status status = vramp_partition_walk(&options, visit, p);
    TRY(p->status);
    return status == VRAMP_ERROR_ARGUMENT ? split_refuse_cap(&options) : status;
}

static void print_row(size_t number, const vramp_segment *segment)
{
    printf("%7zu %11zu %11zu", number, segment->core_items, segment->halo_items);
    for (int axis = 2; axis >= 0; axis--) {
        char span[48];
        snprintf(span, sizeof span, "%zu-%zu", segment->core_origin[axis],
                 segment->core_origin[axis] + segment->core_extent[axis] - 1);
        printf(" %10s", span);
    }
    putchar('\n');
}

static int print_text(const plan *p)
{
    const size_t *shape = p->grid.shape;
    printf("Mask: %zu voxels of %zu x %zu x %zu\nSegments: %zu\n", p->voxels, shape[0], shape[1],
           shape[2], p->segments);
    if (p->segments == 0)
        return CLI_EXIT_DONE;
    printf("Core: %zu to %zu voxels in a segment\nHalo: %zu voxels in all, %.1f%% more\n\n",
           p->least_core, p->most_core, p->halo_voxels,
           100 * (double)p->halo_voxels / (double)p->voxels);
    printf("%7s %11s %11s %10s %10s %10s\n", "segment", "core", "halo", "x", "y", "z");
    for (size_t i = 0; i < p->segments && i < MOST_ROWS; i++)
        print_row(i + 1, &p->rows[i]);
    if (p->segments > MOST_ROWS)
        printf("and %zu more; --json lists them all\n", p->segments - MOST_ROWS);
    return CLI_EXIT_DONE;
}

static int print_json(const plan *p)
{
    return cli_print_json(json_pack("{s:b, s:I, s:I, s:I, s:O}", "ok", true, "voxels",
                                    (json_int_t)p->voxels, "max_voxels", (json_int_t)p->max_voxels,
                                    "halo", (json_int_t)p->halo, "segments", p->list),
                          CLI_EXIT_DONE);
}

int command_plan(int argc, char **argv)
{
    const char *mask = NULL, *max_voxels = NULL, *halo = NULL;
    const cli_option options[] = {
        {"mask", "FILE", "a NIfTI volume; its voxels that are not 0 are split", &mask},
        {"max-voxels", "N", "the most masked voxels in a segment, halo included", &max_voxels},
        {"halo", "N", "how far a voxel's neighbours reach, along every axis (default: 0)", &halo},
        {0},
    };
    const cli_command command = {
        .name = "voxfit plan",
        .operands = "",
        .about = "Shows how a mask would be split into segments, with no device and no fit. Each\n"
                 "voxel is in the core of one segment, and in the halo of those that need it as a\n"
                 "neighbour.",
        .example = "voxfit plan --mask mask.nii.gz --max-voxels 200000 --halo 1",
        .options = options,
    };
    int first_operand = 0;
    int exit_status = cli_parse(&command, argc, argv, &first_operand);
    if (exit_status != CLI_PROCEED)
        return exit_status;
    if (!mask || !max_voxels)
        return cli_fail(CLI_EXIT_USAGE, "%s is missing; see 'voxfit plan --help'",
                        mask ? "--max-voxels" : "--mask");
    plan p = {0};
    if (!cli_parse_count("--max-voxels", max_voxels, 1, INT64_MAX, &p.max_voxels) ||
        !cli_parse_count("--halo", halo, 0, INT32_MAX, &p.halo))
        return CLI_EXIT_USAGE;
    vramp_status status = scan_read_mask(mask, &p.grid, &p.mask, &p.voxels);
    if (status != VRAMP_OK)
        return cli_fail_status(status);
    p.list = json_array();
    status = split(&p);
    if (status != VRAMP_OK)
        exit_status = cli_fail_status(status);
    else
        exit_status = cli_wants_json() ? print_json(&p) : print_text(&p);
    json_decref(p.list);
    free(p.mask);
    return exit_status;
}
