/* Free memory is usable memory: limits, views, trimming and pressure. */
#include "support/fixture.h"

static void p1_freed_large_blocks_serve_their_sum(void **state)
{
    (void)state;
    static void *large[4096], *small[4096];
    static size_t small_sizes[4096];
    /* Under the larger limits chunks reach 16 MiB, and the last small blocks have to share one. */
    for (uint64_t seed = 0; seed < 12; seed++) {
        size_t count = 0, sum = 0, limit = seed < 4 ? 128 * MIB : 4 * GIB + seed * 2 * MIB;
        uint64_t random = seed;
        open_pool(limit, 0);
        for (;; count++) {
            size_t bytes = seed % 2 ? 2 * MIB : MIB + random_below(&random, 6 * MIB);
            small_sizes[count] = seed == 11 ? MIB - 1
                                 : seed % 2 ? 900 * KIB
                                            : 3 + random_size(&random, MIB / 2);
            if (try_alloc(small_sizes[count], f.a, &small[count]) != VRAMP_OK ||
                try_alloc(bytes, f.a, &large[count]) != VRAMP_OK)
                break;
            small_sizes[count] = vr_min(small_sizes[count], seed < 4 ? MIB : 4);
            fill_on(small[count], small_sizes[count], (uint32_t)count, f.a);
            sum += bytes;
        }
        REQUIRE(sum > limit / 2);
        for (size_t i = 0; i < count; i++)
            free_on(large[i], f.a);
        fill_on(alloc_on(sum, f.a), seed < 4 ? sum : 4, UINT32_MAX, f.a);
        for (size_t i = 0; i < count; i++)
            compare_on(small[i], small_sizes[i], (uint32_t)i, f.a);
        close_pool();
    }
}

static void scattered_chunks_serve_one_block(void **state)
{
    (void)state;
    void *blocks[16];
    open_pool(64 * MIB, 0);
    for (uint32_t i = 0; i < 16; i++)
        fill_on(blocks[i] = alloc_on(4 * MIB, f.a), 4 * MIB, i, f.a);
    for (int i = 0; i < 16; i += 2)
        free_on(blocks[i], f.a);
    void *joined;
    OK(vramp_pool_alloc_aligned(f.pool, 32 * MIB, 2 * MIB, f.a, &joined));
    REQUIRE(block_info(joined).in_view && stats().held_bytes == 64 * MIB);
    fill_on(joined, 32 * MIB, 99, f.a);
    for (uint32_t i = 1; i < 16; i += 2)
        compare_on(blocks[i], 4 * MIB, i, f.a);
    compare_on(joined, 32 * MIB, 99, f.a);

    long calls = spy.memory_calls;
    free_on(joined, f.a);
    REQUIRE(alloc_on(32 * MIB, f.a) == joined && spy.memory_calls == calls);

    /* A smaller block keeps the view in use while a trim takes its other chunks away. */
    free_on(joined, f.a);
    void *part = alloc_on(6 * MIB, f.a);
    REQUIRE(block_info(part).in_view);
    fill_on(part, 6 * MIB, 77, f.a);
    OK(vramp_pool_trim(f.pool, 0));
    REQUIRE(stats().held_bytes == 38 * MIB && stats().view_mappings == 3 && spy.chunks == 19);
    compare_on(part, 6 * MIB, 77, f.a);
    free_on(part, f.a);
    OK(vramp_pool_trim(f.pool, 0));
    REQUIRE(stats().views == 0 && spy.mappings == 16);
}

/* The search compares the newest few holes of a bin. Here only the oldest fits, so it is left to a
 * view to find, wherever in a chunk it lies. */
static void a_hole_that_the_search_passes_over_is_viewed_rightly(void **state)
{
    (void)state;
    const size_t fitting = MIB + 16 * KIB, asked = MIB + 8 * KIB;
    const size_t starts[] = {4 * MIB - fitting, 4 * MIB, 4 * MIB - fitting / 2};
    for (size_t s = 0; s < VR_COUNT(starts); s++) {
        void *kept[12], *holes[12];
        size_t kept_bytes[12];
        open_pool_with((vramp_pool_options){.limit_bytes = 32 * MIB, .initial_bytes = 32 * MIB});
        for (uint32_t i = 0; i < 12; i++) {
            kept_bytes[i] = i ? MIB : starts[s];
            fill_on(kept[i] = alloc_on(kept_bytes[i], f.a), kept_bytes[i], i, f.a);
            holes[i] = alloc_on(i ? MIB : fitting, f.a);
        }
        alloc_on(32 * MIB - stats().live_bytes, f.a);
        for (size_t i = 0; i < 12; i++)
            free_on(holes[i], f.a);
        void *block = alloc_on(asked, f.a);
        REQUIRE(block_info(block).in_view);
        fill_on(block, asked, 99, f.a);
        for (uint32_t i = 0; i < 12; i++)
            compare_on(kept[i], kept_bytes[i], i, f.a);
        require_patterns_held();
        OK(vramp_pool_check(f.pool));

        /* The same state again needs no new view. */
        free_on(block, f.a);
        for (size_t i = 1; i < 12; i++)
            holes[i] = alloc_on(MIB, f.a);
        for (size_t i = 1; i < 12; i++)
            free_on(holes[i], f.a);
        long calls = spy.memory_calls;
        REQUIRE(alloc_on(asked, f.a) == block && spy.memory_calls == calls);
        close_pool();
    }
}

static void p2_a_quarter_grows_to_the_whole_limit(void **state)
{
    (void)state;
    static const uint64_t modes[] = {0, VRAMP_POOL_PLAIN, VRAMP_POOL_PINNED};
    for (size_t m = 0; m < VR_COUNT(modes); m++) {
        void *more;
        open_pool_with((vramp_pool_options){
            .limit_bytes = 256 * MIB, .initial_bytes = 64 * MIB, .flags = modes[m]});
        assert_int_equal(stats().held_bytes, 64 * MIB);
        free_on(alloc_on(100, f.a), f.a);
        free_on(alloc_on(500 * KIB, f.b), f.b);
        alloc_on(256 * MIB, f.a);
        EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(1, f.a, &more));
        assert_int_equal(stats().peak_held_bytes, 256 * MIB);
        close_pool();
    }
}

static void a_slab_pins_no_chunk_that_its_blocks_do_not_touch(void **state)
{
    (void)state;
    open_pool(8 * MIB, 0);
    void *first = alloc_on(1000 * KIB, f.a), *second = alloc_on(1000 * KIB, f.a);
    /* The next 256 KiB run from the first chunk into the second. */
    alloc_on(32 * KIB, f.a);
    free_on(first, f.a);
    free_on(second, f.a);
    alloc_on(6 * MIB, f.a);
}

static void a_failure_gives_the_numbers(void **state)
{
    (void)state;
    void *block;
    open_pool(9 * MIB, 0);
    alloc_on(3 * MIB, NULL);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(6 * MIB, NULL, &block));
    SAYS("asked 6.00 MiB, live 3.00 MiB, held 4.00 MiB, stranded 1.00 MiB, limit 8.00 MiB, "
         "device free ");
    assert_int_equal(stats().failures, 1);
    close_pool();

    /* The card's free memory has no bearing on pinned memory. */
    open_pool(8 * MIB, VRAMP_POOL_PINNED);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(9 * MIB, NULL, &block));
    REQUIRE(message_has("limit 8.00 MiB") && !message_has("device free"));
    close_pool();

    open_pool(8 * MIB, VRAMP_POOL_NEVER_WAIT);
    OK(vramp_pool_free_unordered(f.pool, alloc_on(8 * MIB, NULL)));
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(MIB, NULL, &block));
    SAYS("8.00 MiB are in quarantine until vramp_pool_synchronize");
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(9 * MIB, NULL, &block));
    REQUIRE(!message_has("quarantine"));
    OK(vramp_pool_synchronize(f.pool));
    alloc_on(MIB, NULL);
}

static void a_hopeless_request_names_what_it_exceeds(void **state)
{
    (void)state;
    static const size_t sizes[] = {4096 * GIB, (size_t)1 << 50, SIZE_MAX};
    void *block;
    open_pool(0, 0);
    for (size_t i = 0; i < VR_COUNT(sizes); i++) {
        OK(vramp_pool_set_limit(f.pool, 0));
        EXPECT(VRAMP_ERROR_DEVICE_MEMORY, try_alloc(sizes[i], f.a, &block));
        OK(vramp_pool_set_limit(f.pool, GIB));
        EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(sizes[i], f.a, &block));
    }
}

static void p1_no_large_block_hides_among_small_ones(void **state)
{
    (void)state;
    void *large[3] = {0};
    size_t sum = 0;
    open_pool(4 * MIB, 0);
    alloc_on(100, f.a);
    for (int i = 0; i < 3 && try_alloc(MIB, f.a, &large[i]) == VRAMP_OK; i++)
        sum += MIB;
    for (int i = 0; i < 3; i++)
        free_on(large[i], f.a);
    alloc_on(sum, f.a);
}

static void small_requests_use_large_holes_at_the_limit(void **state)
{
    (void)state;
    open_pool(4 * MIB, 0);
    alloc_on(3 * MIB, f.a);
    alloc_on(100, f.a);
    alloc_on(600 * KIB, f.a);
    assert_int_equal(stats().held_bytes, 4 * MIB);
}

static void trim_and_limit_give_memory_back(void **state)
{
    (void)state;
    void *kept, *more;
    open_pool(0, 0);
    kept = alloc_on(2 * MIB, f.a);
    free_on(alloc_on(30 * MIB, f.a), f.a);
    OK(vramp_pool_trim(f.pool, 20 * MIB));
    assert_int_equal(stats().held_bytes, 20 * MIB);
    OK(vramp_pool_set_limit(f.pool, 8 * MIB));
    REQUIRE(stats().held_bytes == 8 * MIB && stats().limit_bytes == 8 * MIB);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(8 * MIB, f.a, &more));
    OK(vramp_pool_set_limit(f.pool, 0));
    /* Growth refills the homes that the trim left vacant. */
    REQUIRE(alloc_on(30 * MIB, f.a) == (char *)kept + 2 * MIB);
}

static void a_raised_limit_gets_more_addresses(void **state)
{
    (void)state;
    open_pool(8 * MIB, 0);
    alloc_on(6 * MIB, f.a);
    OK(vramp_pool_set_limit(f.pool, 64 * MIB));
    void *rest = alloc_on(58 * MIB, f.a);
    fill_on(rest, 58 * MIB, 1, f.a);
    compare_on(rest, 58 * MIB, 1, f.a);
}

static void plain_mode_never_joins_allocations(void **state)
{
    (void)state;
    void *blocks[4], *joined;
    /* A device without virtual memory management gets it unasked. */
    f.device->driver.info.maps_chunks = 0;
    open_pool(64 * MIB, 0);
    for (int i = 0; i < 4; i++)
        blocks[i] = alloc_on(16 * MIB, f.a);
    REQUIRE(spy.allocations == 4 && spy.chunks == 0 && spy.reserved_bytes == 0);
    free_on(blocks[1], f.a);
    free_on(blocks[2], f.a);
    joined = alloc_on(32 * MIB, f.a);
    REQUIRE(spy.allocations == 3 && !block_info(joined).in_view);
    fill_on(joined, 32 * MIB, 1, f.a);
}

static void p14_scarce_addresses_are_made_do_with(void **state)
{
    (void)state;
    void *block;
    spy.largest_reservation = 40 * MIB;
    open_pool(GIB, 0);
    for (uint32_t i = 0; i < 20; i++) {
        fill_on(block = alloc_on(13 * MIB, f.a), 13 * MIB, i, f.a);
        compare_on(block, 13 * MIB, i, f.a);
        alloc_on(900 * KIB, f.a);
    }
    EXPECT(VRAMP_ERROR_DEVICE_MEMORY, try_alloc(64 * MIB, f.a, &block));
    alloc_on(30 * MIB, f.a);
}

static void p14_without_addresses_for_a_view_the_pool_grows(void **state)
{
    (void)state;
    void *blocks[8];
    open_pool(64 * MIB, 0);
    for (int i = 0; i < 8; i++)
        blocks[i] = alloc_on(4 * MIB, f.a);
    for (int i = 0; i < 8; i += 2)
        free_on(blocks[i], f.a);
    spy.largest_reservation = 1;
    REQUIRE(!block_info(alloc_on(16 * MIB, f.a)).in_view);
}

static void growth_makes_do_with_less_than_the_usual_chunk(void **state)
{
    (void)state;
    open_pool(0, VRAMP_POOL_PINNED);
    spy.largest_pinned = 8 * MIB;
    alloc_on(3 * MIB, NULL);
    assert_int_equal(stats().held_bytes, 4 * MIB);
}

static void p20_the_default_limit_leaves_headroom(void **state)
{
    (void)state;
    uintptr_t library, other;
    void *block;
    open_pool(0, 0);
    /* Memory that others take later counts too. */
    OK(VR_DRIVER(&spy.inner, plain_alloc, stats().limit_bytes - GIB, &other));
    while (try_alloc(16 * MIB, f.a, &block) == VRAMP_OK) {
    }
    EXPECT(VRAMP_ERROR_DEVICE_MEMORY, try_alloc(16 * MIB, f.a, &block));
    assert_in_range(stats().held_bytes, GIB - 64 * MIB, GIB);
    OK(VR_DRIVER(&spy.inner, plain_alloc, 256 * MIB, &library));
    OK(VR_DRIVER(&spy.inner, plain_free, library));
    OK(VR_DRIVER(&spy.inner, plain_free, other));
}

typedef struct hoard {
    void *blocks[8];
    int count, calls;
    bool nested_failed;
} hoard;

static void free_one(void *context, size_t bytes)
{
    hoard *h = context;
    void *block;
    h->calls++;
    h->nested_failed = try_alloc(bytes, NULL, &block) == VRAMP_ERROR_OVER_LIMIT;
    if (h->count)
        try_free(h->blocks[--h->count], f.b);
}

static void p21_a_callback_frees_from_inside_an_allocation(void **state)
{
    (void)state;
    hoard h = {0};
    void *block;
    open_pool(32 * MIB, 0);
    OK(vramp_pool_add_pressure(f.pool, free_one, &h));
    while (h.count < 8)
        h.blocks[h.count++] = alloc_on(4 * MIB, f.b);
    REQUIRE(h.calls == 0);
    alloc_on(12 * MIB, f.a);
    REQUIRE(h.calls == 3 && h.count == 5 && h.nested_failed);
    /* It is asked until it gives nothing more. */
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(22 * MIB, f.a, &block));
    REQUIRE(h.count == 0 && h.calls == 9);
    OK(vramp_pool_remove_pressure(f.pool, free_one, &h));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_remove_pressure(f.pool, free_one, &h));
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(22 * MIB, f.a, &block));
    REQUIRE(h.calls == 9);
}

static void remove_self(void *calls, size_t bytes)
{
    (void)bytes;
    *(int *)calls += vramp_pool_remove_pressure(f.pool, remove_self, calls) == VRAMP_OK;
}

static void a_callback_may_remove_itself(void **state)
{
    (void)state;
    int calls = 0;
    void *block;
    open_pool(2 * MIB, 0);
    OK(vramp_pool_add_pressure(f.pool, remove_self, &calls));
    alloc_on(2 * MIB, NULL);
    /* It is not asked for what could never fit. */
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(4 * MIB, NULL, &block));
    assert_int_equal(calls, 0);
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(MIB, NULL, &block));
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(MIB, NULL, &block));
    assert_int_equal(calls, 1);
}

static void pools_share_the_devices_budget(void **state)
{
    (void)state;
    vramp_pool *other;
    void *block, *more;
    OK(vramp_device_set_limit(f.device, 32 * MIB));
    open_pool(0, 0);
    OK(vramp_pool_create(f.device, NULL, &other));
    OK(vramp_pool_alloc_async(other, 24 * MIB, f.b, &block));
    EXPECT(VRAMP_ERROR_OVER_LIMIT, try_alloc(16 * MIB, f.a, &more));
    SAYS("other pools and managed memory on the device hold 24.00 MiB of its 32.00 MiB");
    hold *h = hold_stream(f.b);
    fill_on(block, 24 * MIB, 1, f.b);
    OK(vramp_pool_free_async(other, block, f.b));
    hold_until_host_waits(h);
    alloc_on(32 * MIB, f.a);
    hold_release(h);
    OK(vramp_pool_destroy(other));
}

typedef struct neighbour {
    vramp_pool *pool;
    void *blocks[64];
    int count;
} neighbour;

static void free_one_of_the_neighbours(void *context, size_t bytes)
{
    neighbour *n = context;
    (void)bytes;
    if (n->count)
        vramp_pool_free(n->pool, n->blocks[--n->count]);
}

static void another_pools_callback_can_make_room(void **state)
{
    (void)state;
    neighbour n = {0};
    OK(vramp_device_set_limit(f.device, 32 * MIB));
    open_pool(0, 0);
    OK(vramp_pool_create(f.device, NULL, &n.pool));
    OK(vramp_pool_add_pressure(n.pool, free_one_of_the_neighbours, &n));
    for (; n.count < 64; n.count++)
        OK(vramp_pool_alloc(n.pool, MIB / 2, &n.blocks[n.count]));
    alloc_on(8 * MIB, f.a);
    assert_int_equal(n.count, 48);

    /* Its idle chunks come before any wait, though there is a quarantine. */
    OK(vramp_pool_free_unordered(f.pool, alloc_on(100, NULL)));
    while (n.count > 1)
        free_one_of_the_neighbours(&n, 0);
    OK(vramp_pool_free_unordered(n.pool, n.blocks[--n.count]));
    alloc_on(8 * MIB, f.a);
    assert_int_equal(spy.host_waits, 0);
    OK(vramp_pool_destroy(n.pool));
}

static void p22_addresses_stay_bounded(void **state)
{
    (void)state;
    int rounds = fixture_on_gpu() || THREAD_SANITIZED ? 300 : 10000;
    uintptr_t own;
    OK(VR_DRIVER(&spy.inner, plain_alloc, MIB, &own));
    fill_on((void *)own, MIB, 42, f.a);
    for (int i = 0; i < rounds / 5; i++) {
        open_pool(0, 0);
        alloc_on(100, f.a);
        free_on(alloc_on(3 * MIB, f.a), f.a);
        close_pool();
    }
    uint64_t seed = 1;
    open_pool(64 * MIB, 0);
    void *kept = alloc_on(MIB, f.a);
    for (int i = 0; i < rounds; i++) {
        void *first = alloc_on(MIB + random_below(&seed, 8 * MIB), f.a);
        free_on(kept, f.a);
        kept = alloc_on(MIB + random_below(&seed, 4 * MIB), f.a);
        free_on(first, f.a);
        OK(vramp_pool_trim(f.pool, 0));
        REQUIRE(spy.reserved_bytes <= (long)(128 * MIB) && stats().held_bytes <= 8 * MIB);
    }
    close_pool();
    compare_on((void *)own, MIB, 42, f.a);
    OK(VR_DRIVER(&spy.inner, plain_free, own));
}

static void views_are_bounded(void **state)
{
    (void)state;
    enum {
        BLOCKS = 250
    };
    void *blocks[BLOCKS];
    if (fixture_on_gpu() || THREAD_SANITIZED)
        skip();
    open_pool(BLOCKS * 2 * MIB, 0);
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = alloc_on(2 * MIB, f.a);
    /* Each round frees another random half, which no earlier view fits. */
    uint64_t seed = 1;
    size_t most = 0;
    for (int round = 0; round < 160; round++) {
        size_t freed = 0;
        for (int i = 0; i < BLOCKS; i++)
            if (random_below(&seed, 2)) {
                free_on(blocks[i], f.a);
                blocks[i] = NULL;
                freed++;
            }
        free_on(alloc_on(freed * 2 * MIB, f.a), f.a);
        for (int i = 0; i < BLOCKS; i++)
            blocks[i] = blocks[i] ? blocks[i] : alloc_on(2 * MIB, f.a);
        most = vr_max(most, stats().view_mappings);
    }
    assert_in_range(most, 16000, 16384);
    assert_int_equal(spy.mappings, BLOCKS + stats().view_mappings);
}

static void growing_buffers_earn_slack_instead_of_endless_views(void **state)
{
    (void)state;
    void *buffers[24] = {0};
    open_pool(0, 0);
    for (size_t bytes = 300 * KIB; bytes < 100 * MIB; bytes += 300 * KIB)
        for (size_t i = 0; i < VR_COUNT(buffers); i++) {
            void *larger = alloc_on(bytes, f.a);
            free_on(buffers[i], f.a);
            buffers[i] = larger;
        }
    vramp_pool_stats s = stats();
    REQUIRE(s.driver_calls < 20000 && s.peak_held_bytes <= s.peak_live_bytes / 4 * 5 + 16 * MIB);
}

static void smaller_chunks_strand_less(void **state)
{
    (void)state;
    static void *blocks[512];
    open_pool_with((vramp_pool_options){.limit_bytes = GIB, .largest_chunk_bytes = 2 * MIB});
    for (size_t i = 0; i < VR_COUNT(blocks); i++)
        blocks[i] = alloc_on(2 * MIB, f.a);
    for (size_t i = 0; i < VR_COUNT(blocks); i++)
        if (i % 8)
            free_on(blocks[i], f.a);
    assert_int_equal(stats().stranded_bytes, 0);
    alloc_on(GIB / 8 * 7, f.a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(p1_freed_large_blocks_serve_their_sum),
        TEST(a_hopeless_request_names_what_it_exceeds),
        TEST(p1_no_large_block_hides_among_small_ones),
        TEST(scattered_chunks_serve_one_block),
        TEST(a_hole_that_the_search_passes_over_is_viewed_rightly),
        TEST(p2_a_quarter_grows_to_the_whole_limit),
        TEST(a_slab_pins_no_chunk_that_its_blocks_do_not_touch),
        TEST(a_failure_gives_the_numbers),
        TEST(small_requests_use_large_holes_at_the_limit),
        TEST(trim_and_limit_give_memory_back),
        TEST(a_raised_limit_gets_more_addresses),
        TEST(plain_mode_never_joins_allocations),
        TEST(p14_scarce_addresses_are_made_do_with),
        TEST(p14_without_addresses_for_a_view_the_pool_grows),
        TEST(growth_makes_do_with_less_than_the_usual_chunk),
        TEST(p20_the_default_limit_leaves_headroom),
        TEST(p21_a_callback_frees_from_inside_an_allocation),
        TEST(a_callback_may_remove_itself),
        TEST(pools_share_the_devices_budget),
        TEST(another_pools_callback_can_make_room),
        TEST(p22_addresses_stay_bounded),
        TEST(views_are_bounded),
        TEST(growing_buffers_earn_slack_instead_of_endless_views),
        TEST(smaller_chunks_strand_less),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
