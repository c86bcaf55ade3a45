/* Spill: what goes to host memory, what comes back from it, and when it is refused. */
#include "pool/spill.h"
#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LIMIT (16 * MIB)

/* A slot, a block of the small arena, and two of the large one. */
static const size_t sizes[] = {300, 64 * KIB, MIB + 256, 6 * MIB};

static void open_spilling(size_t spill, uint64_t flags)
{
    open_pool_with(
        (vramp_pool_options){.limit_bytes = LIMIT, .spill_bytes = spill, .flags = flags});
}

static size_t spilled(const void *block)
{
    return block_info(block).spilled_bytes;
}

static void *use(size_t bytes, uint32_t pattern, vramp_stream *stream)
{
    void *block = alloc_on(bytes, stream);
    fill_on(block, bytes, pattern, stream);
    return block;
}

static void finish(void *block, uint32_t pattern, vramp_stream *stream)
{
    compare_on(block, block_info(block).bytes, pattern, stream);
    free_on(block, stream);
}

static void require_refused(vramp_pool_options options, const char *words)
{
    options.struct_size = sizeof options;
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_create(f.device, &options, &f.pool));
    SAYS(words);
}

static size_t bound_with(vramp_pool_options options)
{
    open_pool_with(options);
    size_t bound = stats().spill_limit_bytes;
    close_pool();
    return bound;
}

static void spill_is_off_unless_asked_for(void **state)
{
    (void)state;
    void *block;
    open_pool(LIMIT, 0);
    alloc_on(LIMIT, f.a);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(1, f.a, &block));
    REQUIRE(stats().spill_limit_bytes == 0 && spy.host_chunk_bytes == 0);
    close_pool();
    REQUIRE(bound_with((vramp_pool_options){.spill_bytes = 5 * MIB}) == 4 * MIB);
    require_refused((vramp_pool_options){.spill_bytes = MIB}, "less than one chunk");
    require_refused((vramp_pool_options){.spill_bytes = GIB, .flags = VRAMP_POOL_PLAIN}, "plain");
    require_refused((vramp_pool_options){.spill_bytes = GIB, .flags = VRAMP_POOL_PINNED}, "pinned");
    require_refused((vramp_pool_options){.spill_bytes = GIB, .flags = VRAMP_POOL_NO_SPILL},
                    "contradicts");
}

static void the_variable_is_a_default_for_pools_that_can_spill(void **state)
{
    (void)state;
    static const uint64_t exempt[] = {VRAMP_POOL_PLAIN, VRAMP_POOL_PINNED, VRAMP_POOL_NO_SPILL};
    static const char *const bad[] = {"lots", "1", "-1G"};
    setenv("VRAMP_SPILL", "1.5G", 1);
    REQUIRE(bound_with((vramp_pool_options){0}) == 1536 * MIB);
    REQUIRE(bound_with((vramp_pool_options){.spill_bytes = LIMIT}) == LIMIT);
    for (size_t i = 0; i < VR_COUNT(exempt); i++)
        REQUIRE(bound_with((vramp_pool_options){.flags = exempt[i]}) == 0);
    setenv("VRAMP_SPILL", "50%", 1);
    size_t half = f.device->driver.info.total_bytes / 2;
    assert_in_range(bound_with((vramp_pool_options){0}), half - 2 * MIB, half);
    setenv("VRAMP_SPILL", "0", 1);
    REQUIRE(bound_with((vramp_pool_options){0}) == 0);
    for (size_t i = 0; i < VR_COUNT(bad); i++) {
        setenv("VRAMP_SPILL", bad[i], 1);
        require_refused((vramp_pool_options){0}, "VRAMP_SPILL");
    }
    unsetenv("VRAMP_SPILL");
}

static void a_full_device_spills_and_the_statistics_show_it(void **state)
{
    (void)state;
    open_spilling(SIZE_MAX, 0);
    vramp_peak *peak;
    vramp_peak_report report = {.struct_size = sizeof report};
    OK(vramp_peak_begin(f.pool, &peak));
    void *first = use(LIMIT, 1, f.a), *second = use(5 * MIB, 2, f.a);
    REQUIRE(spilled(first) == 0 && spilled(second) == 5 * MIB);
    vramp_pool_stats now = stats();
    REQUIRE(now.spilled_bytes == 6 * MIB && now.spilled_idle_bytes == 0 && now.failures == 0);
    REQUIRE(now.limit_bytes == LIMIT && now.held_bytes == LIMIT + 6 * MIB);
    REQUIRE(now.live_bytes == LIMIT + 5 * MIB && now.stranded_bytes == MIB && now.idle_bytes == 0);
    REQUIRE(f.device->memory.used == LIMIT);
    OK(vramp_peak_query(peak, &report));
    REQUIRE(report.peak_held_bytes == now.held_bytes);

    finish(second, 2, f.a);
    REQUIRE(stats().spilled_idle_bytes == 6 * MIB && stats().idle_bytes == 6 * MIB);
    OK(vramp_pool_trim(f.pool, SIZE_MAX));
    now = stats();
    REQUIRE(now.spilled_bytes == 0 && now.held_bytes == LIMIT && spy.chunks == LIMIT / (2 * MIB));
    REQUIRE(now.peak_spilled_bytes == 6 * MIB && now.peak_held_bytes == LIMIT + 6 * MIB);
    OK(vramp_pool_reset_peaks(f.pool));
    REQUIRE(stats().peak_spilled_bytes == 0);
    finish(first, 1, f.a);
}

static void a_card_that_is_full_spills_without_a_limit(void **state)
{
    (void)state;
    vramp_pool *other;
    void *ballast;
    fixture_close(NULL);
    fixture_open_sized(256 * MIB);
    OK(vramp_pool_create(f.device, NULL, &other));
    open_pool_with((vramp_pool_options){.spill_bytes = 256 * MIB});
    OK(vramp_pool_alloc(other, stats().limit_bytes - 64 * MIB, &ballast));
    size_t bytes = stats().limit_bytes + 32 * MIB;
    char *block = use(bytes, 1, f.a);
    /* A GPU's own tables take some of what was free. */
    assert_in_range(spilled(block), 16 * MIB, 64 * MIB);
    finish(block, 1, f.a);
    long calls = spy.memory_calls;
    free_on(alloc_on(bytes, f.a), f.a);
    REQUIRE(spy.memory_calls == calls);
    /* Another pool's idle chunks are device memory too. */
    OK(vramp_pool_free(other, ballast));
    REQUIRE(spilled(alloc_on(bytes, f.a)) == 0);
    OK(vramp_pool_destroy(other));
}

static void a_block_larger_than_the_device_memory_left_lies_on_both(void **state)
{
    (void)state;
    open_spilling(LIMIT, 0);
    void *block = use(2 * LIMIT - 100, 1, f.a);
    REQUIRE(block_info(block).in_view && spilled(block) == LIMIT - 100);
    finish(block, 1, f.a);

    void *homes[4];
    for (uint32_t i = 0; i < 4; i++)
        homes[i] = use(4 * MIB, i, f.a);
    finish(homes[0], 0, f.a);
    finish(homes[2], 2, f.a);
    block = use(12 * MIB, 7, f.a);
    REQUIRE(spilled(block) == 4 * MIB && stats().spilled_bytes == LIMIT);
    finish(homes[1], 1, f.a);
    finish(homes[3], 3, f.a);
    /* The views so far spill more than this needs. */
    finish(block, 7, f.a);
    void *pin = alloc_on(2 * MIB, f.a);
    block = use(LIMIT, 8, f.a);
    assert_in_range(spilled(block), 2 * MIB, 6 * MIB);
    finish(block, 8, f.a);
    free_on(pin, f.a);
}

static void device_memory_is_preferred_again_once_free(void **state)
{
    (void)state;
    for (size_t i = 0; i < 4 * VR_COUNT(sizes); i++) {
        size_t bytes = sizes[i / 4], how = i % 4;
        vramp_stream *stream = how == 1 ? NULL : f.a;
        open_spilling(LIMIT, 0);
        void *ballast = alloc_on(LIMIT, NULL), *kept = alloc_on(bytes, stream);
        for (int round = 0; round < 3; round++) {
            void *block = alloc_on(bytes, stream);
            REQUIRE(spilled(block) == bytes);
            free_on(block, stream);
        }
        OK(how == 2 ? vramp_pool_free_unordered(f.pool, ballast)
                    : try_free(ballast, how == 3 ? f.b : f.a));
        REQUIRE(spilled(alloc_on(bytes, stream)) == 0 && spilled(kept) == bytes);
        close_pool();
    }
}

static void chunks_that_small_blocks_have_left_are_preferred_too(void **state)
{
    (void)state;
    void *blocks[32];
    open_spilling(LIMIT, 0);
    for (size_t i = 0; i < VR_COUNT(blocks); i++)
        blocks[i] = alloc_on(LIMIT / VR_COUNT(blocks), f.a);
    free_on(alloc_on(8 * MIB, f.a), f.a);
    /* Every second chunk is left, so no hole is large enough. */
    for (size_t i = 0; i < VR_COUNT(blocks); i++)
        if (i % 8)
            free_on(blocks[i], f.a);
    REQUIRE(stats().spilled_idle_bytes == 8 * MIB && spilled(alloc_on(8 * MIB, f.a)) == 0);
}

static struct {
    void *block;
    int calls;
} cached;

static void give_up_cached(void *context, size_t bytes)
{
    (void)context, (void)bytes;
    cached.calls++;
    free_on(cached.block, NULL);
    cached.block = NULL;
}

static void callbacks_come_before_new_spilled_chunks_only(void **state)
{
    (void)state;
    open_spilling(LIMIT, 0);
    OK(vramp_pool_add_pressure(f.pool, give_up_cached, NULL));
    cached.block = alloc_on(LIMIT, NULL);
    alloc_on(LIMIT, f.a);
    REQUIRE(cached.calls == 1 && stats().peak_spilled_bytes == 0);
    free_on(alloc_on(4 * MIB, f.a), f.a);
    REQUIRE(cached.calls == 2);
    REQUIRE(spilled(alloc_on(4 * MIB, f.a)) && cached.calls == 2);
}

/* Activations of many sizes pile up and are freed in reverse, between small temporaries. */
static void train(size_t peak)
{
    void *blocks[256];
    uint64_t seed = 1;
    size_t count = 0;
    for (int i = 0; i < 8; i++)
        blocks[i] = alloc_on(900 * KIB, f.a);
    for (int i = 0; i < 8; i++)
        free_on(blocks[i], f.a);
    for (size_t live = 0; live < peak; count++) {
        size_t bytes = MIB + random_below(&seed, 12 * MIB);
        void *temporary = alloc_on(random_size(&seed, 512 * KIB), f.a);
        blocks[count] = alloc_on(bytes, f.a);
        free_on(temporary, f.a);
        live += bytes;
    }
    while (count)
        free_on(blocks[--count], f.a);
}

static void a_step_that_spills_settles(void **state)
{
    (void)state;
    const size_t limit = 256 * MIB;
    open_pool_with((vramp_pool_options){.limit_bytes = limit, .spill_bytes = limit});
    for (int step = 0; step < 4; step++)
        train(limit * 6 / 5);
    vramp_pool_stats warm = stats();
    for (int step = 0; step < 4; step++)
        train(limit * 6 / 5);
    assert_int_equal(stats().driver_calls, warm.driver_calls);
    assert_int_equal(stats().host_waits, warm.host_waits);
    assert_in_range(warm.peak_spilled_bytes, limit / 5, limit / 3);
}

static void let_a_review_fall_due(void)
{
    OK(vramp_stream_synchronize(f.a));
    f.pool->spill.review_at = vr_spill_clock();
}

static void a_chunk_goes_back_after_a_whole_period_idle(void **state)
{
    (void)state;
    open_spilling(LIMIT, 0);
    void *ballast = alloc_on(LIMIT, f.a), *kept = use(2 * MIB, 1, f.a);
    free_on(alloc_on(8 * MIB, f.a), f.a);
    REQUIRE(f.pool->spill.review_at >= vr_spill_clock() + 5);
    for (int review = 0; review < 3; review++) {
        let_a_review_fall_due();
        free_on(alloc_on(4 * MIB, f.a), f.a);
        assert_int_equal(stats().spilled_bytes, review ? 6 * MIB : 10 * MIB);
    }
    REQUIRE(spy.host_chunk_bytes == 10 * MIB);
    /* Also when no request leaves the warm path any more. */
    free_on(ballast, f.a);
    for (int review = 0; review < 2; review++) {
        let_a_review_fall_due();
        free_on(alloc_on(4 * MIB, f.a), f.a);
    }
    REQUIRE(stats().spilled_bytes == 2 * MIB);
    finish(kept, 1, f.a);
    for (int review = 0; review < 2; review++) {
        let_a_review_fall_due();
        OK(vramp_pool_synchronize(f.pool));
        assert_int_equal(stats().spilled_bytes, review ? 0 : 2 * MIB);
    }
}

static void spilled_bytes_keep_stream_order(void **state)
{
    (void)state;
    for (size_t i = 0; i <= VR_COUNT(sizes); i++) {
        bool on_both = i == VR_COUNT(sizes);
        size_t bytes = on_both ? 14 * MIB : sizes[i];
        open_spilling(6 * MIB, 0);
        alloc_on(on_both ? 8 * MIB : LIMIT, NULL);
        free_on(alloc_on(bytes, NULL), NULL);
        /* This leaves room for one such block, or its slab. */
        if (bytes < 4 * MIB)
            alloc_on(6 * MIB - vr_round_up(bytes, 32 * KIB), NULL);
        hold *h = hold_stream(f.a);
        void *first = use(bytes, 1, f.a);
        finish(first, 1, f.a);
        long waits = spy.stream_waits;
        void *second = use(bytes, 2, f.b);
        REQUIRE(spilled(second) && overlaps(first, bytes, second, bytes));
        REQUIRE(spy.stream_waits == waits + 1);
        hold_release(h);
        OK(vramp_stream_synchronize(f.a));
        finish(second, 2, f.b);
        require_patterns_held();
        close_pool();
    }
}

static void a_trim_waits_for_spilled_chunks_users(void **state)
{
    (void)state;
    for (int unordered = 0; unordered < 2; unordered++) {
        open_spilling(LIMIT, 0);
        void *block = alloc_on(LIMIT + 4 * MIB, f.a);
        hold *h = hold_stream(f.a);
        fill_on(block, LIMIT + 4 * MIB, 1, f.a);
        compare_on(block, LIMIT + 4 * MIB, 1, f.a);
        OK(unordered ? vramp_pool_free_unordered(f.pool, block) : try_free(block, f.a));
        hold_until_host_waits(h);
        OK(vramp_pool_trim(f.pool, LIMIT));
        hold_release(h);
        REQUIRE(stats().spilled_bytes == 0 && stats().held_bytes == LIMIT && stats().views == 0);
        close_pool();
    }
}

static void never_wait_spills_whole_blocks_and_waits_for_nobody(void **state)
{
    (void)state;
    void *block;
    open_spilling(8 * MIB, VRAMP_POOL_NEVER_WAIT);
    long host_waits = spy.host_waits;
    alloc_on(LIMIT - 2 * MIB, NULL);
    hold *h = hold_stream(f.a);
    void *first = use(4 * MIB, 1, f.a);
    finish(first, 1, f.a);
    void *second = alloc_on(4 * MIB, f.b);
    REQUIRE(spilled(second) == 4 * MIB && !overlaps(first, 4 * MIB, second, 4 * MIB));
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(4 * MIB, f.b, &block));
    free_on(second, NULL);
    OK(vramp_pool_trim(f.pool, 0));
    REQUIRE(stats().spilled_bytes == 4 * MIB);
    hold_release(h);
    OK(vramp_stream_synchronize(f.a));
    REQUIRE(alloc_on(4 * MIB, f.b) == first);
    REQUIRE(spy.stream_waits == 0 && spy.host_waits == host_waits && stats().views == 0);
}

static void a_graph_keeps_its_own_spilled_chunks(void **state)
{
    (void)state;
    static spy_graph graph;
    vramp_graph_arena *arena;
    open_spilling(12 * MIB, 0);
    /* The bound is used up, by chunks that must make way. */
    free_on(alloc_on(LIMIT + 12 * MIB, f.a), f.a);
    alloc_on(LIMIT - 4 * MIB, f.a);
    OK(vramp_graph_arena_create(f.pool, &arena));
    OK(vramp_capture_begin(arena, f.a));
    spy_capture_begin(f.a, &graph);
    void *large = use(10 * MIB, 1, f.a), *small = use(300, 2, f.a);
    REQUIRE(block_info(large).in_graph_arena && spilled(large) == 6 * MIB && spilled(small) == 300);
    finish(large, 1, f.a);
    finish(small, 2, f.a);
    spy_capture_end();
    OK(vramp_capture_end(arena));

    void *eager = use(4 * MIB, 3, f.a);
    OK(vramp_pool_trim(f.pool, 0));
    OK(spy_graph_launch(&graph, f.a));
    finish(eager, 3, f.a);
    OK(vramp_pool_trim(f.pool, 0));
    REQUIRE(stats().spilled_bytes == 8 * MIB && stats().graph_bytes == 12 * MIB);
    vramp_graph_arena_destroy(arena);
    OK(vramp_pool_trim(f.pool, SIZE_MAX));
    REQUIRE(stats().spilled_bytes == 0);
}

static void past_the_bound_the_failure_gives_the_numbers(void **state)
{
    (void)state;
    void *block;
    open_spilling(8 * MIB, 0);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(LIMIT + 8 * MIB + 1, f.a, &block));
    SAYS("more than the whole limit and spill");
    void *first = use(4 * MIB, 1, f.a);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(LIMIT + 6 * MIB, f.a, &block));
    REQUIRE(stats().peak_held_bytes == 4 * MIB);
    void *second = use(LIMIT + 2 * MIB, 2, f.a);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(3 * MIB, f.a, &block));
    SAYS("(over the limit): asked 3.00 MiB, live 22.00 MiB, held 22.00 MiB");
    SAYS("spilled 6.00 MiB of at most 8.00 MiB");
    finish(use(2 * MIB, 3, f.a), 3, f.a);
    finish(first, 1, f.a);
    finish(second, 2, f.a);
}

static void write_meminfo(const char *root, size_t bytes)
{
    char text[64];
    snprintf(text, sizeof text, "MemAvailable: %zu kB\n", bytes / KIB);
    write_file(root, "proc/meminfo", text);
}

static void spill_leaves_the_host_its_last_ram(void **state)
{
    (void)state;
    char root[] = "/tmp/vramp-spill-XXXXXX";
    void *block;
    REQUIRE(mkdtemp(root));
    open_spilling(GIB, 0);
    REQUIRE((f.pool->spill.ram_root != NULL) == fixture_on_gpu());
    f.pool->spill.ram_root = root;
    write_meminfo(root, 260 * MIB);
    void *kept = use(LIMIT + 4 * MIB, 1, f.a);
    EXPECT(VRAMP_ERROR_HOST_MEMORY, try_alloc(6 * MIB, f.a, &block));
    SAYS("spilling takes 6.00 MiB more of host memory, which has only 4.00 MiB to spare");
    finish(kept, 1, f.a);
    /* What it holds already takes no more. */
    write_meminfo(root, 0);
    alloc_on(LIMIT + 4 * MIB, f.a);
    EXPECT(VRAMP_ERROR_HOST_MEMORY, try_alloc(100, f.a, &block));
    remove_tree(root);
}

static void a_driver_that_will_not_spill_leaves_the_caller_out_of_memory(void **state)
{
    (void)state;
    void *block;
    open_spilling(LIMIT, 0);
    void *kept = use(LIMIT, 1, f.a);
    spy.host_chunk_refusal = VRAMP_ERROR_HOST_MEMORY;
    EXPECT(VRAMP_ERROR_HOST_MEMORY, try_alloc(4 * MIB, f.a, &block));
    SAYS("spilling 4.00 MiB to host memory: no chunks of host memory");
    spy.host_chunk_refusal = VRAMP_ERROR_NO_DRIVER;
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(4 * MIB, f.a, &block));
    SAYS("no chunks of host memory");
    REQUIRE(stats().peak_spilled_bytes == 0 && stats().held_bytes == LIMIT);
    finish(kept, 1, f.a);
}

static vramp_status copy_segment(void *context, const vramp_segment *segment)
{
    atomic_fetch_add((atomic_size_t *)context,
                     spilled(segment->arrays[0]) + spilled(segment->arrays[1]));
    return vramp_stream_copy(segment->stream, segment->arrays[1], segment->arrays[0],
                             segment->items);
}

static void a_job_plans_for_device_memory(void **state)
{
    (void)state;
    const size_t items = 12 * MIB;
    unsigned char *in = calloc(items, 1), *out = calloc(items, 1);
    atomic_size_t on_host = 0;
    REQUIRE(in && out);
    in[items - 1] = 7;
    open_spilling(GIB, 0);
    /* More than the limit is live, but none of it on the device. */
    void *ballast = alloc_on(LIMIT, NULL);
    alloc_on(2 * LIMIT, NULL);
    free_on(ballast, NULL);
    vramp_array arrays[] = {{sizeof *arrays, VRAMP_INPUT, in, .element_bytes = 1},
                            {sizeof *arrays, VRAMP_OUTPUT, out, .element_bytes = 1}};
    vramp_job_options options = {.struct_size = sizeof options,
                                 .dimensions = 1,
                                 .shape = {items},
                                 .arrays = arrays,
                                 .array_count = 2,
                                 .function = copy_segment,
                                 .context = &on_host};
    vramp_job *job;
    vramp_job_device_report report = {.struct_size = sizeof report};
    OK(vramp_job_create(f.pool, &options, &job));
    OK(vramp_job_run(job));
    OK(vramp_job_query_device(job, 0, &report));
    assert_in_range(report.budget_bytes, LIMIT / 2, LIMIT);
    REQUIRE(out[items - 1] == 7 && on_host == 0 && stats().peak_spilled_bytes == 2 * LIMIT);
    OK(vramp_job_destroy(job));
    free(in);
    free(out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(spill_is_off_unless_asked_for),
        TEST(the_variable_is_a_default_for_pools_that_can_spill),
        TEST(a_full_device_spills_and_the_statistics_show_it),
        TEST(a_card_that_is_full_spills_without_a_limit),
        TEST(a_block_larger_than_the_device_memory_left_lies_on_both),
        TEST(device_memory_is_preferred_again_once_free),
        TEST(chunks_that_small_blocks_have_left_are_preferred_too),
        TEST(callbacks_come_before_new_spilled_chunks_only),
        TEST(a_step_that_spills_settles),
        TEST(a_chunk_goes_back_after_a_whole_period_idle),
        TEST(spilled_bytes_keep_stream_order),
        TEST(a_trim_waits_for_spilled_chunks_users),
        TEST(never_wait_spills_whole_blocks_and_waits_for_nobody),
        TEST(a_graph_keeps_its_own_spilled_chunks),
        TEST(past_the_bound_the_failure_gives_the_numbers),
        TEST(spill_leaves_the_host_its_last_ram),
        TEST(a_driver_that_will_not_spill_leaves_the_caller_out_of_memory),
        TEST(a_job_plans_for_device_memory),
    };
    unsetenv("VRAMP_SPILL");
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
