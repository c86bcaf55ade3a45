/* The managed suite's cases. Ours and the peer's take turns; the first turn warms up, and the
 * median of the others counts. A target is a row like a peer's, so a lead of 1 or more meets it. */
#include <stdlib.h>
#include <string.h>

#include "trial.h"

#define PEER "cudaMemcpy"
#define PAGE ((size_t)4096)
#define SPARSE_STRIDE (256 * PAGE)

enum {
    TURNS = 8,
    QUICK_TURNS = 2,
    SCAN_MULTIPLE = 4,
    SCAN_WINDOWS = 8 /* in the limit */
};

static const report_unit milliseconds = {"ms", 2, false};
static const report_unit nanoseconds = {"ns", 0, false};
static const report_unit ratio = {"x", 2, false};
static const report_unit rate = {"GB/s", 1, true};

static uint32_t turns(const managed_trial *t)
{
    return t->rig.failed ? 0 : t->rig.run->quick ? QUICK_TURNS : TURNS;
}

static double warm_median(const managed_trial *t, double *values)
{
    return t->rig.failed ? 0 : measure_median(values + 1, turns(t) - 1);
}

static void report_times(managed_trial *t, const char *name, double *ours, const char *peer,
                         double *theirs, double target)
{
    const double peer_ms = warm_median(t, theirs) * 1e3;
    rig_row(&t->rig, name, REPORT_OURS, warm_median(t, ours) * 1e3, &milliseconds);
    rig_row(&t->rig, name, peer, peer_ms, &milliseconds);
    rig_row(&t->rig, name, REPORT_TARGET, target * peer_ms, &milliseconds);
}

static double time_upload(managed_trial *t, vramp_access access, uint32_t pattern)
{
    vramp_lease lease;
    managed_fill_on_host(t, pattern);
    const double start = rig_idle_time(&t->rig);
    managed_acquire(t, 0, t->bytes, access, t->stream, &lease);
    managed_release(t, lease);
    const double seconds = rig_idle_time(&t->rig) - start;
    managed_read_on_device(t, 0, t->bytes, pattern);
    return seconds;
}

void case_to_device(bench *run)
{
    managed_trial t;
    if (!managed_open(&t, run, "to-device", 1, true))
        return;
    double reading[TURNS] = {0}, writing[TURNS] = {0}, peer[TURNS] = {0};
    for (uint32_t turn = 0; turn < turns(&t); turn++) {
        reading[turn] = time_upload(&t, VRAMP_ACCESS_READ, 2 * turn + 1);
        writing[turn] = time_upload(&t, VRAMP_ACCESS_WRITE, 2 * turn + 2);
        peer[turn] = managed_time_peer(&t, true);
    }
    rig_row(&t.rig, "to-device/cold", REPORT_OURS, reading[0] * 1e3, &milliseconds);
    report_times(&t, "to-device/read", reading, PEER, peer, 1.1);
    report_times(&t, "to-device/write", writing, PEER, peer, 1.1);
    managed_close(&t);
}

/* Not inlined, so that both memories are read by the very same loop. */
static __attribute__((noinline)) bool all_words_are(const void *data, size_t bytes,
                                                    uint32_t pattern)
{
    const uint64_t *words = data, both = pattern * UINT64_C(0x100000001);
    uint64_t wrong = 0;
    for (size_t i = 0; i < bytes / sizeof *words; i += 4)
        wrong |= (words[i] ^ both) | (words[i + 1] ^ both) | (words[i + 2] ^ both) |
                 (words[i + 3] ^ both);
    return !wrong;
}

static void read_on_host(managed_trial *t, const void *data, size_t bytes, uint32_t pattern)
{
    if (!t->rig.failed && !all_words_are(data, bytes, pattern))
        rig_fail(&t->rig, "the CPU", "it read wrong data");
}

static void await_prefetch(managed_trial *t)
{
    vramp_location last = {.struct_size = sizeof last};
    rig_check(&t->rig, vramp_managed_prefetch(t->managed, t->data, t->bytes, NULL), "prefetch");
    for (const double start = clock_seconds(); !t->rig.failed && !last.host_bytes;) {
        measure_sleep(20e-6);
        rig_check(&t->rig, vramp_managed_locate(t->managed, t->data + t->bytes - 1, 1, &last),
                  "vramp_managed_locate");
        if (clock_seconds() - start > 60)
            rig_fail(&t->rig, "prefetch", "it did not finish");
    }
}

typedef enum download {
    BY_ACQUIRE,
    BY_PREFETCH, /* and then an acquire, which ends when the last page is open */
    BY_READING,
    DOWNLOADS
} download;

static double time_download(managed_trial *t, download way, uint32_t pattern)
{
    vramp_lease lease = 0;
    managed_fill_on_device(t, pattern);
    const double start = rig_idle_time(&t->rig);
    if (way == BY_PREFETCH)
        await_prefetch(t);
    if (way == BY_READING)
        read_on_host(t, t->data, t->bytes, pattern);
    else
        managed_acquire(t, 0, t->bytes, VRAMP_ACCESS_READ, NULL, &lease);
    const double seconds = clock_seconds() - start;
    read_on_host(t, t->data, t->bytes, pattern);
    managed_release(t, lease);
    return seconds;
}

void case_to_host(bench *run)
{
    managed_trial t;
    if (!managed_open(&t, run, "to-host", 1, true))
        return;
    void *ordinary = memset(measure_calloc(t.bytes, 1), 1, t.bytes);
    double ours[DOWNLOADS][TURNS] = {0}, peer[TURNS] = {0}, with_read[TURNS] = {0};
    for (uint32_t turn = 0; turn < turns(&t); turn++) {
        for (download way = 0; way < DOWNLOADS; way++)
            ours[way][turn] = time_download(&t, way, turn * DOWNLOADS + way + 1);
        peer[turn] = managed_time_peer(&t, false);
        const double start = clock_seconds();
        read_on_host(&t, ordinary, t.bytes, 0x01010101);
        with_read[turn] = peer[turn] + clock_seconds() - start;
    }
    free(ordinary);
    rig_row(&t.rig, "to-host/cold", REPORT_OURS, ours[BY_ACQUIRE][0] * 1e3, &milliseconds);
    report_times(&t, "to-host/acquire", ours[BY_ACQUIRE], PEER, peer, 1.1);
    report_times(&t, "to-host/prefetch", ours[BY_PREFETCH], PEER, peer, 1.1);
    report_times(&t, "to-host/plain", ours[BY_READING], "copy and read", with_read, 1.5);
    managed_close(&t);
}

static void report_sparse(managed_trial *t, const char *time_name, uint64_t moved, double seconds)
{
    const size_t pages = t->bytes / SPARSE_STRIDE;
    rig_row(&t->rig, t->rig.case_name, REPORT_OURS, (double)moved / (double)(pages * PAGE), &ratio);
    rig_row(&t->rig, t->rig.case_name, REPORT_TARGET, 2, &ratio);
    rig_row(&t->rig, time_name, REPORT_OURS, seconds / (double)pages * 1e9, &nanoseconds);
}

void case_sparse_to_device(bench *run)
{
    managed_trial t;
    if (!managed_open(&t, run, "sparse-to-device", 1, false))
        return;
    vramp_lease lease;
    managed_fill_on_host(&t, 1);
    managed_read_on_device(&t, 0, t.bytes, 1);
    const uint64_t before = managed_moved(&t);
    const double start = rig_idle_time(&t.rig);
    for (size_t at = 0; at < t.bytes && !t.rig.failed; at += SPARSE_STRIDE)
        memset(t.data + at, 2, PAGE);
    managed_acquire(&t, 0, t.bytes, VRAMP_ACCESS_READ, t.stream, &lease);
    managed_release(&t, lease);
    const double seconds = rig_idle_time(&t.rig) - start;
    report_sparse(&t, "sparse-to-device/page", managed_moved(&t) - before, seconds);
    for (size_t at = 0; at < t.bytes; at += SPARSE_STRIDE) {
        managed_read_on_device(&t, at, PAGE, 0x02020202);
        managed_read_on_device(&t, at + PAGE, SPARSE_STRIDE - PAGE, 1);
    }
    managed_close(&t);
}

void case_sparse_to_host(bench *run)
{
    managed_trial t;
    if (!managed_open(&t, run, "sparse-to-host", 1, false))
        return;
    time_download(&t, BY_ACQUIRE, 1);
    managed_fill_on_device(&t, 2);
    const uint64_t before = managed_moved(&t);
    const double start = rig_idle_time(&t.rig);
    for (size_t at = 0; at < t.bytes; at += SPARSE_STRIDE)
        read_on_host(&t, t.data + at, PAGE, 2);
    const double seconds = clock_seconds() - start;
    report_sparse(&t, "sparse-to-host/page", managed_moved(&t) - before, seconds);
    managed_close(&t);
}

/* The nanoseconds of a lease of the whole buffer, of a small launch, or of one around the other. */
static double time_calls(managed_trial *t, bool leases, bool launches)
{
    const int calls = t->rig.run->quick ? 50 : 5000;
    const double start = rig_idle_time(&t->rig);
    for (int i = 0; i < calls; i++) {
        vramp_lease lease = 0;
        if (leases)
            managed_acquire(t, 0, t->bytes, VRAMP_ACCESS_WRITE, t->stream, &lease);
        if (launches)
            rig_check(&t->rig, vramp_stream_fill(t->stream, t->device, 1, 4), "a fill");
        if (leases)
            managed_release(t, lease);
    }
    return (rig_idle_time(&t->rig) - start) / calls * 1e9;
}

void case_resident(bench *run)
{
    managed_trial t;
    if (!managed_open(&t, run, "resident", 1, true))
        return;
    double alone[TURNS] = {0}, around[TURNS] = {0}, bare[TURNS] = {0};
    for (uint32_t turn = 0; turn < turns(&t); turn++) {
        alone[turn] = time_calls(&t, true, false);
        around[turn] = time_calls(&t, true, true);
        bare[turn] = time_calls(&t, false, true);
    }
    rig_row(&t.rig, "resident", REPORT_OURS, warm_median(&t, alone), &nanoseconds);
    rig_row(&t.rig, "resident", REPORT_TARGET, 2000, &nanoseconds);
    rig_row(&t.rig, "resident/launch", REPORT_OURS, warm_median(&t, around), &nanoseconds);
    rig_row(&t.rig, "resident/launch", "bare launch", warm_median(&t, bare), &nanoseconds);
    managed_close(&t);
}

static void report_rate(managed_trial *t, const char *name, double *ours, double link)
{
    rig_row(&t->rig, name, REPORT_OURS, warm_median(t, ours), &rate);
    rig_row(&t->rig, name, PEER, link, &rate);
    rig_row(&t->rig, name, REPORT_TARGET, 0.8 * link, &rate);
}

void case_scan(bench *run)
{
    managed_trial t;
    if (!managed_open(&t, run, "scan", SCAN_MULTIPLE, true))
        return;
    /* The peer's block counts against the limit too. */
    vramp_device_info info = {.struct_size = sizeof info};
    rig_check(&t.rig, vramp_device_query(run->device, &info), "vramp_device_query");
    rig_check(&t.rig, vramp_device_set_limit(run->device, info.held_bytes + t.peer_bytes), "limit");
    managed_fill_on_host(&t, 1);
    const size_t window = t.peer_bytes / SCAN_WINDOWS;
    double scanned[TURNS] = {0}, moved[TURNS] = {0}, peer[TURNS] = {0};
    for (uint32_t turn = 0; turn < turns(&t); turn++) {
        const uint64_t before = managed_moved(&t);
        const double start = rig_idle_time(&t.rig);
        for (size_t at = 0; at < t.bytes; at += window)
            managed_read_on_device(&t, at, window, 1);
        const double seconds = rig_idle_time(&t.rig) - start;
        scanned[turn] = (double)t.bytes / seconds * 1e-9;
        moved[turn] = (double)(managed_moved(&t) - before) / seconds * 1e-9;
        peer[turn] = (double)t.peer_bytes / managed_time_peer(&t, true) * 1e-9;
    }
    const double link = warm_median(&t, peer);
    report_rate(&t, "scan", scanned, link);
    report_rate(&t, "scan/moved", moved, link);
    vramp_device_set_limit(run->device, run->info.limit_bytes);
    managed_close(&t);
}
