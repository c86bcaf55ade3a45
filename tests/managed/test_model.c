/* Threads do random things to two buffers, on several streams and devices with little memory, and
 * every read is compared with a plain array.
 *
 * The buffers are cut into regions that share pages and units. A thread locks its regions for the
 * array's sake, and unlocks them with its kernels still queued: their order is the library's work.
 * VRAMP_TEST_SEEDS=N runs longer, and VRAMP_TEST_SEED=N repeats one seed. */
#include "managed/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Every write covers whole cells, so that the array can be small. A page is 2 2/3 of them. */
#define CELL ((size_t)1536)

/* Unused, so that the regions lie across a border between stretches. */
#define LEAD (12 * MIB)

enum {
    BUFFERS = 2,
    REGIONS = 10, /* in each buffer */
    REGION_CELLS = 555,
    THREADS = 4
};

typedef struct region {
    pthread_mutex_t lock;
    char *address;
    uint32_t cells[REGION_CELLS];
} region;

static region regions[BUFFERS * REGIONS];
static bool intruding_pool;
static pthread_mutex_t one_block = PTHREAD_MUTEX_INITIALIZER;

typedef struct piece {
    uint32_t *cells;
    size_t count;
    char *address;
} piece;

typedef struct worker {
    uint64_t seed;
    vramp_stream *streams[MOST_DEVICES];
} worker;

static piece random_piece(worker *w, region *r)
{
    size_t count = vr_min(random_size(&w->seed, 4 * REGION_CELLS), REGION_CELLS);
    size_t first = random_below(&w->seed, REGION_CELLS - count + 1);
    return (piece){r->cells + first, count, r->address + first * CELL};
}

static vramp_access random_access(worker *w)
{
    return (vramp_access[]){READ, WRITE, OVERWRITE}[random_below(&w->seed, 3)];
}

static void check(piece p, const char *pointer, vramp_stream *stream)
{
    for (size_t first = 0, end = 0; first < p.count; first = end) {
        while (end < p.count && p.cells[end] == p.cells[first])
            end++;
        if (stream)
            compare_there(pointer + first * CELL, (end - first) * CELL, p.cells[first], stream);
        else
            REQUIRE(host_has(pointer + first * CELL, (end - first) * CELL, p.cells[first]));
    }
}

static void change(worker *w, piece p, char *pointer, vramp_stream *stream)
{
    uint32_t value = (uint32_t)random_below(&w->seed, UINT32_MAX);
    for (size_t i = 0; i < p.count; i++)
        p.cells[i] = value;
    if (stream)
        fill_on(pointer, p.count * CELL, value, stream);
    else
        host_writes(pointer, p.count * CELL, value);
}

static void use(worker *w, piece p, vramp_access access, char *pointer, vramp_stream *stream)
{
    if (access != OVERWRITE)
        check(p, pointer, stream);
    /* A write may leave any part as it was. */
    p.count = access == WRITE ? random_below(&w->seed, p.count + 1) : p.count;
    if (access != READ)
        change(w, p, pointer, stream);
}

static void dawdle(void *unused)
{
    (void)unused;
    usleep(300);
}

static void use_under_a_lease(worker *w, const piece *pieces, size_t count, vramp_stream *stream)
{
    vramp_range ranges[2];
    for (size_t i = 0; i < count; i++)
        ranges[i] = range_of(pieces[i].address, pieces[i].count * CELL, random_access(w));
    vramp_lease lease = 0;
    OK(stream ? vramp_managed_acquire(rig.managed, ranges, count, stream, &lease)
              : vramp_managed_acquire_host(rig.managed, ranges, count, &lease));
    if (stream && random_below(&w->seed, 3) == 0)
        OK(vramp_stream_call(stream, dawdle, NULL));
    for (size_t i = 0; i < count; i++)
        use(w, pieces[i], ranges[i].access, ranges[i].pointer, stream);
    release(lease);
}

/* Every eighth cell starts a page, as every third page starts a cell. */
static void discard(piece p)
{
    while (p.count && (uintptr_t)p.address % PAGE)
        p = (piece){p.cells + 1, p.count - 1, p.address + CELL};
    p.count -= p.count % 8;
    OK(vramp_managed_discard(rig.managed, p.address, p.count * CELL));
    for (size_t i = 0; i < p.count; i++)
        p.cells[i] = 0;
}

/* A third buffer comes and goes, or a block of the pool's; either takes memory from the regions. */
static void intrude(worker *w)
{
    void *block = NULL;
    if (random_below(&w->seed, 2)) {
        block = new_buffer(PAGE);
        device_reads(block, PAGE, 0, w->streams[0]);
        OK(vramp_managed_free(rig.managed, block));
    } else if (intruding_pool && pthread_mutex_trylock(&one_block) == 0) {
        vramp_status status = try_alloc(2 * MIB, NULL, &block);
        REQUIRE(status == VRAMP_OK || status == VRAMP_ERROR_OVER_LIMIT);
        free_on(block, NULL);
        pthread_mutex_unlock(&one_block);
    }
}

static void act(worker *w, const piece *pieces, size_t count)
{
    uint64_t choice = random_below(&w->seed, 17);
    size_t device = random_below(&w->seed, 4) ? 0 : random_below(&w->seed, rig.count);
    if (choice < 7)
        use_under_a_lease(w, pieces, count, w->streams[device]);
    else if (choice < 9)
        use_under_a_lease(w, pieces, count, NULL);
    else if (choice < 13)
        use(w, pieces[0], random_access(w), pieces[0].address, NULL);
    else if (choice < 15)
        OK(vramp_managed_prefetch(rig.managed, pieces[0].address, pieces[0].count * CELL,
                                  choice % 2 ? rig.devices[device] : NULL));
    else if (choice == 15)
        discard(pieces[0]);
    else
        intrude(w);
}

static void work(void *context)
{
    worker *w = context;
    for (int step = 0; step < (SANITIZED ? 100 : 250); step++) {
        size_t first = random_below(&w->seed, VR_COUNT(regions));
        size_t second = first + random_below(&w->seed, VR_COUNT(regions) - first);
        region *chosen[] = {&regions[first], &regions[second]};
        size_t count = first == second || random_below(&w->seed, 2) ? 1 : 2;
        piece pieces[2];
        for (size_t i = 0; i < count; i++) {
            pthread_mutex_lock(&chosen[i]->lock);
            pieces[i] = random_piece(w, chosen[i]);
        }
        act(w, pieces, count);
        while (count--)
            pthread_mutex_unlock(&chosen[count]->lock);
    }
}

static void run(uint64_t seed)
{
    printf("seed %llu\n", (unsigned long long)seed);
    for (uint64_t more = seed % MOST_DEVICES; more; more--)
        add_device(more == 2 ? "host" : NULL);
    /* A lease needs four units at most. With the high limit, chunks are larger than a unit, and the
     * pool takes most of it. */
    open_managed((size_t[]){8 * MIB, 10 * MIB, 12 * MIB, 64 * MIB}[seed % 4],
                 (vramp_managed_options){.flags = seed % 5 == 2 ? VRAMP_MANAGED_NO_PEER : 0,
                                         .largest_chunk_bytes = seed % 4 == 3 ? 4 * MIB : 0,
                                         .pinned_limit_bytes = seed % 2 ? 6 * MIB : 0});
    open_pool(0, 0);
    if (seed % 4 == 3)
        alloc_on(50 * MIB, NULL);
    intruding_pool = seed % 4 != 0;
    char *buffer = NULL;
    for (size_t i = 0; i < VR_COUNT(regions); i++) {
        buffer = i % REGIONS ? buffer : new_buffer(LEAD + REGIONS * REGION_CELLS * CELL) + LEAD;
        regions[i] = (region){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .address = buffer + i % REGIONS * REGION_CELLS * CELL};
    }
    worker workers[THREADS] = {0};
    errand *threads[THREADS];
    for (size_t t = 0; t < THREADS; t++) {
        workers[t].seed = seed * THREADS + t;
        for (size_t i = 0; i < rig.count; i++)
            OK(vramp_stream_create(rig.devices[i], &workers[t].streams[i]));
        threads[t] = errand_start(work, &workers[t]);
    }
    for (size_t t = 0; t < THREADS; t++) {
        errand_finish(threads[t]);
        for (size_t i = 0; i < MOST_DEVICES; i++)
            vramp_stream_close(workers[t].streams[i]);
    }
    for (size_t i = 0; i < VR_COUNT(regions); i++)
        check((piece){regions[i].cells, REGION_CELLS, regions[i].address}, regions[i].address,
              NULL);
    REQUIRE(counters().faults && counters().bytes_evicted);
    close_managed();
}

static void random_use_follows_a_plain_array(void **state)
{
    (void)state;
    const char *one = getenv("VRAMP_TEST_SEED"), *many = getenv("VRAMP_TEST_SEEDS");
    uint64_t first = one ? strtoull(one, NULL, 10) : 0;
    uint64_t count = one ? 1 : many ? strtoull(many, NULL, 10) : SANITIZED ? 4 : 8;
    for (uint64_t seed = first; seed < first + count; seed++)
        run(seed);
}

int main(void)
{
    fixture_require_device();
    const struct CMUnitTest tests[] = {MANAGED_TEST(random_use_follows_a_plain_array)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
