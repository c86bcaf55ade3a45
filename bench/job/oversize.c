/* A job with no limit, and a tenth more data than the device has memory.
 *
 * If RAM allows, the data is one state array. If not, it is an input of many channels that maps one
 * small tile over and over, and an output of one channel. Unlike untouched pages, the tile has
 * values worth checking, and it costs no RAM even where there is no shared page of zeros. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

#define TILE_BYTES (256 * MIB)

enum {
    TILED_CHANNELS = 16
};

static const report_unit gibibytes = {"GiB", 1, false};
static const report_unit seconds = {"s", 2, false};

/* `bytes` is a multiple of the tile. */
static void repeat_tile(rig *on, char *over, size_t bytes)
{
    const int tile = memfd_create("tile", MFD_CLOEXEC);
    bool mapped = tile >= 0 && ftruncate(tile, TILE_BYTES) == 0;
    for (size_t at = 0; mapped && at < bytes; at += TILE_BYTES)
        mapped = mmap(over + at, TILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, tile,
                      0) != MAP_FAILED;
    if (!mapped)
        rig_fail(on, "mapping the input", strerror(errno));
    if (tile >= 0)
        close(tile);
}

static void measure_oversize(rig *on, uint32_t *data, size_t bytes, bool tiled)
{
    workload work = {.in = data, .out = data, .positions = bytes / sizeof *data, .steps = 1};
    if (tiled) {
        repeat_tile(on, (char *)data, bytes);
        work.out = NULL;
        work.channels = TILED_CHANNELS;
        work.positions /= TILED_CHANNELS;
        work.period = TILE_BYTES / sizeof *data;
    }
    workload_open(&work, on, 0);
    double taken = rig_create_job(on, &work.options);
    taken += workload_run(&work);
    rig_note_job(on, "oversize");
    taken += rig_destroy_job(on);

    rig_row(on, "oversize", tiled ? "tiled input" : "state", (double)bytes / GIB, &gibibytes);
    rig_row(on, "oversize", "device", (double)on->run->info.total_bytes / GIB, &gibibytes);
    rig_row(on, "oversize/time", REPORT_OURS, taken, &seconds);
    workload_close(&work);
}

void case_oversize(bench *run)
{
    if (!run->chosen) {
        report_skip(run->report, "oversize", REPORT_OURS, "runs only with --case oversize");
        return;
    }
    const size_t bytes = (run->info.total_bytes / 10 * 11 / TILE_BYTES + 1) * TILE_BYTES;
    const size_t spare = bytes / 16 + GIB; /* for page tables, staging and the driver */
    const bool tiled = bytes + spare > rig_available_ram();
    const rig_needs needs = {.host_bytes = (tiled ? bytes / TILED_CHANNELS : bytes) + spare};
    rig on;
    if (!rig_open(&on, run, "oversize", needs))
        return;

    void *data = mmap(NULL, bytes, tiled ? PROT_NONE : PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
        rig_fail(&on, "mmap", strerror(errno));
    } else {
        measure_oversize(&on, data, bytes, tiled);
        munmap(data, bytes);
    }
    rig_close(&on);
}
