/* P18: every driver call and every host allocation of a scenario fails in turn, first once and then
 * for good. Each call must succeed or give a status; afterwards the pool must be whole, serve its
 * entire limit, and give everything back. */
#include "pool/state.h"
#include "support/fixture.h"

#include <stdlib.h>

#define LIMIT (24 * MIB)

/* A mode beside the pool's flags: two thirds of LIMIT are spill. */
#define SPILLS ((uint64_t)1 << 32)

typedef struct scene {
    void *blocks[160];
    size_t count;
    vramp_stream *bare, *extra;
    vramp_graph_arena *arena;
    vramp_peak *peak;
    int failures;
} scene;

static bool works(scene *s, vramp_status status)
{
    REQUIRE(status <= VRAMP_ERROR_CANCELLED && (status == VRAMP_OK || vramp_error_message()[0]));
    /* A fault for good fails every call, and checking after each would take minutes. */
    if (status != VRAMP_OK && s->failures++ < 4)
        OK(vramp_pool_check(f.pool));
    return status == VRAMP_OK;
}

static size_t take(scene *s, size_t bytes, vramp_stream *stream)
{
    void **block = &s->blocks[s->count];
    size_t live = 0;
    if (works(s, try_alloc(bytes, stream, block)))
        live = block_info(*block).bytes;
    REQUIRE(live == (*block ? bytes : 0));
    return s->count++;
}

/* After a failed free the block is still live, and the end frees it. */
static void drop(scene *s, size_t index, vramp_status status)
{
    if (works(s, status))
        s->blocks[index] = NULL;
    else
        block_info(s->blocks[index]);
}

static void give(scene *s, size_t index, vramp_stream *stream)
{
    drop(s, index, try_free(s->blocks[index], stream));
}

static int visit(void *context, const vramp_block_info *block)
{
    (void)context, (void)block;
    return 0;
}

static void ignore_pressure(void *context, size_t bytes)
{
    (void)context, (void)bytes;
}

static void small_blocks(scene *s)
{
    size_t first = s->count;
    for (int i = 0; i < 100; i++)
        take(s, i < 90 ? 4096 : 50 * KIB, i % 2 ? f.a : f.b);
    works(s, vramp_pool_use(f.pool, s->blocks[first], f.a));
    works(s, vramp_pool_use(f.pool, s->blocks[first], s->bare));
    works(s, vramp_pool_walk(f.pool, visit, NULL));
    for (size_t i = first; i < s->count; i++)
        give(s, i, i % 7 == 3 ? s->bare : (i - first) % 2 ? f.a : f.b);
}

static void scattered_blocks(scene *s)
{
    size_t first = s->count;
    for (int i = 0; i < 6; i++)
        take(s, 4 * MIB, f.a);
    give(s, first, f.a);
    give(s, first + 2, f.b);
    drop(s, first + 4, vramp_pool_free_unordered(f.pool, s->blocks[first + 4]));
    size_t joined = take(s, 12 * MIB, f.a);
    works(s, vramp_pool_use(f.pool, s->blocks[joined], f.b));
    give(s, joined, f.a);
    size_t part = take(s, 6 * MIB, NULL);
    works(s, vramp_pool_trim(f.pool, 0));
    give(s, part, NULL);
    for (size_t i = 1; i < 6; i += 2)
        give(s, first + i, f.a);
}

static void captured_blocks(scene *s)
{
    static spy_graph graph;
    size_t eager = take(s, MIB, f.a);
    if (!works(s, vramp_graph_arena_create(f.pool, &s->arena)))
        return;
    OK(vramp_capture_begin(s->arena, f.a));
    spy_capture_begin(f.a, &graph);
    spy_capture_fork(f.b);
    give(s, take(s, 3 * MIB, f.a), f.a);
    give(s, take(s, 100, f.b), f.b);
    works(s, vramp_pool_use(f.pool, s->blocks[eager], f.b));
    give(s, eager, f.a);
    spy_capture_end();
    OK(vramp_capture_end(s->arena));
    vramp_graph_arena_destroy(s->arena);
}

static void play(scene *s)
{
    works(s, vramp_pool_add_pressure(f.pool, ignore_pressure, NULL));
    if (works(s, vramp_stream_create(f.device, &s->extra))) {
        give(s, take(s, 300, s->extra), s->extra);
        give(s, take(s, MIB, s->extra), s->extra);
        vramp_stream_close(s->extra);
    }
    small_blocks(s);
    works(s, vramp_peak_begin(f.pool, &s->peak));
    works(s, vramp_trace_start(f.pool, "/dev/null", 0));
    scattered_blocks(s);
    OK(vramp_trace_stop(f.pool));
    vramp_peak_end(s->peak);
    captured_blocks(s);
    works(s, vramp_pool_synchronize(f.pool));
    works(s, vramp_pool_set_limit(f.pool, LIMIT));
}

static void play_with_spill(scene *s)
{
    take(s, 4 * MIB, f.a);
    size_t on_both = take(s, 10 * MIB, f.a), slot = take(s, 300, f.b);
    works(s, vramp_pool_use(f.pool, s->blocks[on_both], f.b));
    give(s, take(s, 3 * MIB, NULL), NULL);
    give(s, on_both, f.a);
    give(s, take(s, 9 * MIB, f.b), f.b);
    give(s, slot, f.b);
    for (int review = 0; review < 2; review++) {
        f.pool->spill.review_at = 0;
        works(s, vramp_pool_synchronize(f.pool));
    }
    give(s, take(s, 14 * MIB, f.a), f.a);
    captured_blocks(s);
    works(s, vramp_pool_trim(f.pool, LIMIT));
}

/* The first turns leave the pool at twice its peak, so that the later ones inherit. */
static void play_with_overlap(scene *s)
{
    vramp_stream *streams[] = {f.a, f.b, s->bare};
    give(s, take(s, 16 * MIB, NULL), NULL);
    OK(vramp_pool_reset_peaks(f.pool));
    for (size_t turn = 0; turn < 6; turn++) {
        size_t first = take(s, 4 * MIB, streams[turn % 3]);
        give(s, take(s, 4 * MIB, streams[turn % 3]), streams[turn % 3]);
        if (turn == 3)
            works(s, vramp_pool_use(f.pool, s->blocks[first], f.b));
        give(s, first, streams[turn % 3]);
    }
    give(s, take(s, 20 * MIB, f.a), f.a);
}

static bool run_scene(uint64_t flags, spy_fault fault)
{
    scene s = {0};
    fixture_open(NULL);
    OK(vramp_stream_wrap(f.device, VRAMP_HANDLE_PER_THREAD, 0, &s.bare));
    size_t spill = flags == SPILLS ? LIMIT / 3 * 2 : 0;
    flags &= ~SPILLS;
    open_pool_with(
        (vramp_pool_options){.limit_bytes = LIMIT - spill, .flags = flags, .spill_bytes = spill});
    spy_inject(fault);
    (spill ? play_with_spill : flags == VRAMP_POOL_OVERLAP ? play_with_overlap : play)(&s);
    bool met = spy_heal();
    OK(vramp_pool_check(f.pool));
    /* Plain chunks cannot be joined, so there a request of the scene is refused anyway. */
    REQUIRE(met || flags || s.failures == 0);
    for (size_t i = 0; i < s.count; i++)
        free_on(s.blocks[i], f.a);
    free_on(alloc_on(LIMIT, f.a), f.a);
    OK(vramp_pool_trim(f.pool, 0));
    REQUIRE(stats().held_bytes == 0 && stats().live_blocks == 0);
    REQUIRE(spy.chunks == 0 && spy.mappings == 0 && spy.reserved_bytes == 0);
    vramp_stream_close(s.bare);
    fixture_close(NULL);
    return met;
}

/* From the device's opening to its closing, with a view and live blocks at the end. */
static bool run_lifetime(uint64_t flags, spy_fault fault)
{
    vramp_device *device;
    vramp_stream *stream = NULL;
    vramp_pool *pool = NULL;
    void *blocks[4] = {0};
    vramp_device_options host = {sizeof host, "host", 0, GIB};
    vramp_pool_options options = {sizeof options, 8 * MIB, 4 * MIB, .flags = flags & ~SPILLS,
                                  .largest_chunk_bytes = 2 * MIB};
    if (flags == SPILLS)
        options.limit_bytes = options.spill_bytes = 4 * MIB;
    spy_inject(fault);
    if (vramp_device_open(&host, &device) != VRAMP_OK) {
        REQUIRE(!device && spy_heal());
        return true;
    }
    spy_attach(device);
    if (vramp_stream_create(device, &stream) == VRAMP_OK &&
        vramp_pool_create(device, &options, &pool) == VRAMP_OK) {
        for (int i = 0; i < 4; i++)
            vramp_pool_alloc_async(pool, 2 * MIB, stream, &blocks[i]);
        vramp_pool_free_async(pool, blocks[0], stream);
        vramp_pool_free_async(pool, blocks[2], stream);
        vramp_pool_alloc_async(pool, 4 * MIB, stream, &blocks[0]);
        vramp_pool_free_async(pool, blocks[1], stream);
        vramp_pool_trim(pool, 0);
    }
    vramp_pool_destroy(pool);
    bool met = spy_heal();
    REQUIRE(device->memory.used == 0 && device->pinned.used == 0);
    /* A driver that refuses every call cannot be given anything back. */
    REQUIRE((fault.for_good && fault.in_driver) ||
            (spy.chunks == 0 && spy.mappings == 0 && spy.allocations == 0 && !spy.reserved_bytes));
    vramp_stream_close(stream);
    vramp_device_close(device);
    return met;
}

static void sweep(bool (*run)(uint64_t, spy_fault), bool in_driver, vramp_status status)
{
    static const uint64_t modes[] = {0, VRAMP_POOL_PLAIN, VRAMP_POOL_PINNED, SPILLS,
                                     VRAMP_POOL_OVERLAP};
    for (size_t i = 0; i < 2 * VR_COUNT(modes); i++) {
        spy_fault fault = {1, in_driver, i % 2, status};
        while (run(modes[i / 2], fault))
            fault.nth += SANITIZED ? 3 : 1;
        print_message("mode %zu, %s: about %ld steps\n", i / 2,
                      fault.for_good ? "for good" : "once", fault.nth - 1);
        REQUIRE(fault.nth > 10);
    }
}

static void p18_each_driver_call_fails(void **state)
{
    (void)state;
    sweep(run_scene, true, VRAMP_ERROR_DRIVER);
    sweep(run_lifetime, true, VRAMP_ERROR_DRIVER);
}

static void p18_each_driver_call_runs_out_of_memory(void **state)
{
    (void)state;
    sweep(run_scene, true, VRAMP_ERROR_DEVICE_MEMORY);
}

static void each_host_allocation_fails(void **state)
{
    (void)state;
    sweep(run_scene, false, VRAMP_OK);
    sweep(run_lifetime, false, VRAMP_OK);
}

static void p18_a_growth_that_fails_half_way_leaves_nothing(void **state)
{
    (void)state;
    void *block;
    open_pool(0, 0);
    spy_inject((spy_fault){9, true, false, VRAMP_ERROR_DRIVER});
    EXPECT(VRAMP_ERROR_DRIVER, try_alloc(20 * MIB, f.a, &block));
    REQUIRE(spy_heal() && vramp_error_driver_code() == 999 && spy.memory_calls > 8);
    REQUIRE(spy.chunks == 0 && spy.reserved_bytes == 0 && stats().peak_held_bytes == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(p18_each_driver_call_fails),
        cmocka_unit_test(p18_each_driver_call_runs_out_of_memory),
        cmocka_unit_test(each_host_allocation_fails),
        TEST(p18_a_growth_that_fails_half_way_leaves_nothing),
    };
    unsetenv("VRAMP_TRACE");
    unsetenv("VRAMP_SPILL");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
