/* Graph arenas outside a capture: warm-ups and checkpoints. */
#include "support/fixture.h"

#define MOST 64

static vramp_graph_arena *arena;

typedef struct span {
    void *block;
    size_t bytes;
} span;

static void open_arena(void)
{
    open_pool(0, 0);
    OK(vramp_graph_arena_create(f.pool, &arena));
}

static void *in_arena(size_t bytes, vramp_stream *stream)
{
    void *block;
    OK(vramp_graph_arena_alloc(arena, bytes, stream, &block));
    REQUIRE(block_info(block).in_graph_arena);
    return block;
}

static vramp_checkpoint *save(void)
{
    vramp_checkpoint *checkpoint;
    OK(vramp_checkpoint_create(arena, &checkpoint));
    return checkpoint;
}

static void a_warm_up_reuses_the_arena_in_stream_order(void **state)
{
    (void)state;
    open_arena();
    void *first = in_arena(2 * MIB, f.a);
    fill_on(first, 2 * MIB, 1, f.a);
    compare_on(first, 2 * MIB, 1, f.a);
    require_patterns_held();
    hold *held = hold_stream(f.a);
    compare_on(first, 2 * MIB, 1, f.a);
    free_on(first, f.a);
    REQUIRE(in_arena(2 * MIB, f.b) == first && spy.stream_waits == 1);
    fill_on(first, 2 * MIB, 2, f.b);
    hold_release(held);
    require_patterns_held();
    void *cached = alloc_on(300, f.a);
    free_on(cached, f.a);
    REQUIRE(in_arena(300, f.a) != cached);
}

static void a_nested_capture_takes_no_bytes_that_its_graph_freed(void **state)
{
    (void)state;
    static spy_graph graph;
    vramp_stream *bare;
    open_arena();
    OK(vramp_stream_wrap(f.device, vramp_stream_handle(f.b), VRAMP_STREAM_BARE, &bare));
    spy_capture_begin(f.b, &graph);
    EXPECT(VRAMP_ERROR_CAPTURE, vramp_graph_arena_alloc(arena, MIB, bare, &(void *){0}));
    spy_capture_end();
    vramp_stream_close(bare);
    OK(vramp_capture_begin(arena, f.a));
    spy_capture_begin(f.a, &graph);
    void *scratch = in_arena(MIB, f.a);
    free_on(scratch, f.a);
    REQUIRE(in_arena(MIB, f.a) == scratch);
    free_on(scratch, f.a);
    spy_capture_end();
    spy_capture_begin(f.b, &graph);
    REQUIRE(!overlaps(in_arena(MIB, f.b), MIB, scratch, MIB));
    spy_capture_end();
    OK(vramp_capture_end(arena));
}

static size_t fill_arena(uint64_t *random, span spans[MOST])
{
    size_t count = 0;
    for (int step = 0; step < 2 * MOST && count < MOST; step++) {
        if (count && random_below(random, 3) == 0) {
            size_t i = random_below(random, count);
            free_on(spans[i].block, f.a);
            spans[i] = spans[--count];
        } else {
            size_t bytes = random_size(random, 4 * MIB);
            spans[count++] = (span){in_arena(bytes, f.a), bytes};
        }
    }
    return count;
}

static void free_all(const span *spans, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free_on(spans[i].block, f.a);
}

static void a_checkpoint_restores_exactly_its_blocks(void **state)
{
    (void)state;
    span saved[MOST], later[MOST];
    open_arena();
    size_t outside = block_info(alloc_on(1000, f.a)).bytes;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t random = seed;
        size_t count = fill_arena(&random, saved), live = stats().live_bytes;
        vramp_checkpoint *checkpoint = save();
        free_all(saved, count);
        free_all(later, fill_arena(&random, later));
        OK(vramp_checkpoint_restore(checkpoint, arena));
        OK(vramp_pool_check(f.pool));
        REQUIRE(stats().live_bytes == live);
        size_t more = fill_arena(&random, later);
        for (size_t i = 0; i < count; i++) {
            REQUIRE(block_info(saved[i].block).bytes == saved[i].bytes);
            for (size_t j = 0; j < more; j++)
                REQUIRE(!overlaps(saved[i].block, saved[i].bytes, later[j].block, later[j].bytes));
        }
        free_all(later, more);
        free_all(saved, count);
        REQUIRE(stats().live_bytes == outside);
        vramp_checkpoint_destroy(checkpoint);
    }
}

static void a_refused_restore_changes_nothing(void **state)
{
    (void)state;
    static const size_t sizes[] = {300, 300, 5000, MIB};
    void *blocks[VR_COUNT(sizes)];
    vramp_graph_arena *other;
    open_arena();
    for (size_t i = 0; i < VR_COUNT(sizes); i++)
        blocks[i] = in_arena(sizes[i], f.a);
    vramp_checkpoint *checkpoint = save();
    for (size_t kept = 0; kept < VR_COUNT(sizes); kept++) {
        for (size_t i = 0; i < VR_COUNT(sizes); i++)
            free_on(i == kept ? NULL : blocks[i], f.a);
        EXPECT(VRAMP_ERROR_ARGUMENT, vramp_checkpoint_restore(checkpoint, arena));
        SAYS("is in use");
        REQUIRE(stats().live_bytes == sizes[kept]);
        free_on(blocks[kept], f.a);
        bool met = true;
        for (long nth = 1; met; nth++) {
            spy_inject(
                (spy_fault){.nth = nth, .in_driver = kept % 2, .status = VRAMP_ERROR_DRIVER});
            vramp_status status = vramp_checkpoint_restore(checkpoint, arena);
            met = spy_heal() && status != VRAMP_OK;
            OK(vramp_pool_check(f.pool));
            REQUIRE(stats().live_blocks == (met ? 0 : VR_COUNT(sizes)));
        }
    }
    OK(vramp_graph_arena_create(f.pool, &other));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_checkpoint_restore(checkpoint, other));
    OK(vramp_capture_begin(other, f.a));
    EXPECT(VRAMP_ERROR_CAPTURE, vramp_checkpoint_restore(checkpoint, arena));
    OK(vramp_capture_end(other));
    vramp_graph_arena_destroy(arena);
    vramp_checkpoint_destroy(checkpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_warm_up_reuses_the_arena_in_stream_order),
        TEST(a_nested_capture_takes_no_bytes_that_its_graph_freed),
        TEST(a_checkpoint_restores_exactly_its_blocks),
        TEST(a_refused_restore_changes_nothing),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
