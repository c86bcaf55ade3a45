/* VRAMP_POOL_OVERLAP. A stream that was made to wait for a held one cannot be synchronized, so its
 * hold would run out. test_model.c checks that the waits which remain are enough. */
#include "pool/state.h"
#include "support/fixture.h"

#define STREAMS 4

static const size_t sizes[] = {8 * KIB, 64 * KIB, 8 * MIB};

static void use_once(size_t bytes, vramp_stream *stream)
{
    void *block = alloc_on(bytes, stream);
    fill_on(block, bytes, 1, stream);
    free_on(block, stream);
}

static void a_busy_stream_holds_up_no_other(void **state)
{
    (void)state;
    for (size_t i = 0; i < VR_COUNT(sizes); i++) {
        open_pool(0, VRAMP_POOL_OVERLAP);
        hold *h = hold_stream(f.b);
        void *blocks[300];
        size_t count = sizes[i] < MIB ? VR_COUNT(blocks) : 1;
        for (size_t k = 0; k < count; k++)
            blocks[k] = alloc_on(sizes[i], f.b);
        for (size_t k = 0; k < count; k++)
            free_on(blocks[k], f.b);
        for (size_t k = 0; k < count; k++)
            alloc_on(sizes[i], f.a);
        OK(vramp_stream_synchronize(f.a));
        hold_release(h);
        assert_int_equal(stats().stream_waits, 0);
        close_pool();
    }
}

static void finished_work_costs_no_growth(void **state)
{
    (void)state;
    open_pool(0, VRAMP_POOL_OVERLAP);
    use_once(8 * MIB, f.b);
    OK(vramp_stream_synchronize(f.b));
    use_once(8 * MIB, f.a);
    REQUIRE(stats().held_bytes == 8 * MIB && stats().stream_waits == 0);
}

static void finished_shared_bytes_serve_every_stream(void **state)
{
    (void)state;
    open_pool(0, VRAMP_POOL_OVERLAP);
    void *block = alloc_on(16 * MIB, f.a);
    OK(vramp_pool_use(f.pool, block, f.b));
    free_on(block, f.a);
    OK(vramp_stream_synchronize(f.a));
    OK(vramp_stream_synchronize(f.b));
    alloc_on(2 * MIB, f.a);
    hold *h = hold_stream(f.a);
    alloc_on(14 * MIB, f.b);
    hold_release(h);
    REQUIRE(stats().held_bytes == 16 * MIB && stats().stream_waits == 0);
}

static void no_stream_inherits_nearly_everything(void **state)
{
    (void)state;
    open_pool(0, VRAMP_POOL_OVERLAP);
    hold *h = hold_stream(f.b);
    free_on(alloc_on(32 * MIB, f.b), f.b);
    OK(vramp_pool_reset_peaks(f.pool)); /* so that the pool is past its bound */
    alloc_on(4 * MIB, f.a);
    REQUIRE(stats().stream_waits == 1);
    hold_release(h);
    h = hold_stream(f.a);
    alloc_on(4 * MIB, f.b);
    hold_release(h);
    REQUIRE(stats().held_bytes == 32 * MIB && stats().stream_waits == 1);
}

static void one_stream_is_placed_as_without_the_flag(void **state)
{
    (void)state;
    vramp_pool_stats after[2];
    for (int overlap = 0; overlap < 2; overlap++) {
        void *blocks[16] = {0};
        uint64_t seed = 1;
        open_pool(0, overlap ? VRAMP_POOL_OVERLAP : 0);
        for (int step = 0; step < 300; step++) {
            void **block = &blocks[random_below(&seed, VR_COUNT(blocks))];
            free_on(*block, f.a);
            *block = alloc_on(1 + random_below(&seed, 12 * MIB), f.a);
        }
        after[overlap] = stats();
        close_pool();
    }
    REQUIRE(after[0].views > 0 && after[0].views == after[1].views);
    REQUIRE(after[0].peak_held_bytes == after[1].peak_held_bytes);
}

/* Whether `a` is kept apart from a busy `b`, in a pool that starts empty. */
static bool kept_apart(size_t bytes)
{
    OK(vramp_pool_trim(f.pool, 0));
    uint64_t waits = stats().stream_waits;
    hold *h = hold_stream(f.b);
    free_on(alloc_on(bytes, f.b), f.b);
    free_on(alloc_on(bytes, f.a), f.a);
    hold_release(h);
    return stats().stream_waits == waits;
}

static void the_limit_and_the_switch_come_first(void **state)
{
    (void)state;
    open_pool(12 * MIB, VRAMP_POOL_OVERLAP);
    REQUIRE(!kept_apart(8 * MIB) && f.pool->crowded);
    REQUIRE(kept_apart(6 * MIB));
    OK(vramp_pool_set_overlap(f.pool, 0));
    REQUIRE(!kept_apart(6 * MIB));
    OK(vramp_pool_set_overlap(f.pool, 1));
    REQUIRE(kept_apart(6 * MIB));
}

static void a_request_that_fails_does_not_end_the_overlap(void **state)
{
    (void)state;
    void *block;
    open_pool(12 * MIB, VRAMP_POOL_OVERLAP);
    alloc_on(4 * MIB, f.a);
    hold *h = hold_stream(f.b);
    free_on(alloc_on(2 * MIB, f.b), f.b);
    hold_until_host_waits(h);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(10 * MIB, f.a, &block));
    hold_release(h);
    REQUIRE(vr_keeps_apart(f.pool));
}

/* Each turn is queued behind a hold, and must finish while the turn before it is still held. */
static void streams_that_take_turns_share_two_sets_of_bytes(void **state)
{
    (void)state;
    if (fixture_on_gpu())
        skip(); /* its driver runs one hold at a time */
    vramp_stream *streams[STREAMS];
    hold *holds[STREAMS];
    open_pool(0, VRAMP_POOL_OVERLAP);
    for (int i = 0; i < STREAMS; i++)
        OK(vramp_stream_create(f.device, &streams[i]));
    for (int pass = 0; pass < 3; pass++) {
        for (int i = 0; i < STREAMS; i++) {
            holds[i] = hold_stream(streams[i]);
            void *first = alloc_on(8 * MIB, streams[i]);
            use_once(4 * MIB, streams[i]);
            free_on(first, streams[i]);
        }
        for (int parity = 1; parity >= 0; parity--)
            for (int i = parity; i < STREAMS; i += 2) {
                hold_release(holds[i]);
                OK(vramp_stream_synchronize(streams[i]));
            }
    }
    assert_int_equal(stats().peak_held_bytes, 24 * MIB);
    for (int i = 0; i < STREAMS; i++)
        vramp_stream_close(streams[i]);
}

/* `a` fetches batches, and `b` works on them, at times far behind. If `b` got the bytes of finished
 * batches, `a` would need new ones for ever. */
static void a_stream_that_feeds_another_stops_growing(void **state)
{
    (void)state;
    open_pool(0, VRAMP_POOL_OVERLAP);
    for (int burst = 0; burst < 30; burst++) {
        hold *h = hold_stream(f.b);
        for (int step = 0; step < 3; step++) {
            void *work[12], *batch = alloc_on(4 * MIB, f.a);
            for (size_t i = 0; i < VR_COUNT(work); i++)
                work[i] = alloc_on(4 * MIB, f.b);
            for (size_t i = 0; i < VR_COUNT(work); i++)
                free_on(work[i], f.b);
            OK(vramp_pool_use(f.pool, batch, f.b));
            free_on(batch, f.a);
        }
        hold_release(h);
        OK(vramp_stream_synchronize(f.b));
    }
    /* Events are recorded on need, so a burst's batches may seem busy during the next. */
    REQUIRE(stats().held_bytes <= (12 + 2 * 3) * (4 * MIB));
}

static atomic_int faults;

static void *take_turns(void *context)
{
    uint64_t seed = (uintptr_t)context;
    vramp_stream *streams[STREAMS] = {0};
    for (int i = 0; i < STREAMS; i++)
        faults += vramp_stream_create(f.device, &streams[i]) != VRAMP_OK;
    for (uint32_t turn = 0; turn < 400 && !faults; turn++) {
        vramp_stream *stream = streams[turn % STREAMS];
        size_t bytes = MIB + 256 * random_below(&seed, 12 * KIB);
        uint32_t pattern = (uint32_t)random_below(&seed, UINT32_MAX);
        void *block;
        faults += try_alloc(bytes, stream, &block) ||
                  vramp_stream_fill(stream, block, pattern, 4096) ||
                  vramp_stream_compare(stream, block, pattern, 4096, f.differs) ||
                  try_free(block, stream);
    }
    for (int i = 0; i < STREAMS; i++)
        vramp_stream_close(streams[i]);
    return NULL;
}

/* For TSan. The pool starts at its bound, so that it inherits and does not grow. */
static void threads_inherit_side_by_side(void **state)
{
    (void)state;
    pthread_t threads[3];
    open_pool_with((vramp_pool_options){.initial_bytes = 24 * MIB, .flags = VRAMP_POOL_OVERLAP});
    for (uintptr_t i = 0; i < VR_COUNT(threads); i++)
        REQUIRE(pthread_create(&threads[i], NULL, take_turns, (void *)i) == 0);
    for (size_t i = 0; i < VR_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(faults, 0);
    require_patterns_held();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_busy_stream_holds_up_no_other),
        TEST(finished_work_costs_no_growth),
        TEST(finished_shared_bytes_serve_every_stream),
        TEST(no_stream_inherits_nearly_everything),
        TEST(one_stream_is_placed_as_without_the_flag),
        TEST(the_limit_and_the_switch_come_first),
        TEST(a_request_that_fails_does_not_end_the_overlap),
        TEST(streams_that_take_turns_share_two_sets_of_bytes),
        TEST(a_stream_that_feeds_another_stops_growing),
        TEST(threads_inherit_side_by_side),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
