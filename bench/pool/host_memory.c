/* The host memory that vramp needs for each live block: the growth of the resident set, so the
 * driver's own records of chunks count too. The table of pointers is resident beforehand. */
#include "../measure.h"
#include "allocator.h"
#include "cases.h"

enum {
    BLOCKS = 1000000,
    PLACED_BYTES = 40 << 10 /* too large for a slab, so each block has a record of its own */
};

static const report_unit bytes_per_block = {"B/block", 1, false};

static void measure_host_memory(bench *run, const char *name, size_t bytes)
{
    const size_t count = pool_scaled(run, BLOCKS);
    const size_t room = count * bytes + count * bytes / 20;
    allocator under_test;
    if (!bench_has_room(run, name, REPORT_OURS, room) ||
        !allocator_open(&under_test, run, name, &subject_vramp, 1, count))
        return;

    size_t before = 0;
    size_t after = 0;
    const bool readable = measure_resident_bytes(&before);
    for (size_t i = 0; i < count && !allocator_failed(&under_test); i++)
        under_test.blocks[i] = allocator_alloc(&under_test, bytes, under_test.lanes);
    if (!readable || !measure_resident_bytes(&after))
        allocator_fail(&under_test, "/proc/self/statm", "cannot be read");

    if (allocator_close(&under_test))
        report_row(run->report, name, REPORT_OURS, ((double)after - (double)before) / (double)count,
                   &bytes_per_block);
}

void case_host_memory(bench *run)
{
    measure_host_memory(run, "host_memory_256B", SMALLEST_BYTES);
    measure_host_memory(run, "host_memory_40KiB", PLACED_BYTES);
}
