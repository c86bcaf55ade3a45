/* Statistics, peak scopes, the walk and the check. */
#include "pool/state.h"
#include "support/fixture.h"

static void statistics_add_up(void **state)
{
    (void)state;
    open_pool(64 * MIB, 0);
    void *large = alloc_on(5 * MIB + 1, f.a);
    free_on(alloc_on(8 * MIB, f.a), f.a);
    alloc_on(1000, f.a);
    alloc_on(1000, f.a);
    vramp_pool_stats s = stats();
    REQUIRE(s.live_bytes == 5 * MIB + 2001 && s.live_blocks == 3 && s.limit_bytes == 64 * MIB);
    REQUIRE(s.held_bytes == 16 * MIB && s.idle_bytes == 8 * MIB && s.chunks == 8);
    REQUIRE(s.stranded_bytes == 3 * MIB - 2001 && s.allocations == 4 && s.frees == 1);
    REQUIRE(s.peak_live_bytes == 13 * MIB + 1 && s.peak_held_bytes == 16 * MIB);
    assert_int_equal(s.driver_calls, spy.memory_calls);

    free_on(large, f.a);
    OK(vramp_pool_trim(f.pool, 0));
    OK(vramp_pool_reset_peaks(f.pool));
    s = stats();
    REQUIRE(s.peak_live_bytes == 2000 && s.peak_held_bytes == 2 * MIB && s.idle_bytes == 0);
    assert_int_equal(s.driver_calls, spy.memory_calls);
}

static void *spike(void *context)
{
    void *first = NULL, *second = NULL;
    try_alloc(7, f.b, &first);
    try_alloc(30000, f.b, &second);
    try_free(first, f.b);
    try_free(second, f.b);
    return context;
}

static vramp_peak_report report_of(vramp_peak *peak)
{
    vramp_peak_report report = {.struct_size = sizeof report};
    OK(vramp_peak_query(peak, &report));
    return report;
}

static void a_scope_is_exact_through_warm_caches(void **state)
{
    (void)state;
    vramp_peak *outer, *inner;
    open_pool(0, 0);
    free_on(alloc_on(9 * MIB, f.a), f.a);
    run_in_thread(spike, NULL);
    spike(NULL);
    alloc_on(5, f.b);
    OK(vramp_peak_begin(f.pool, &outer));
    run_in_thread(spike, NULL);
    OK(vramp_peak_begin(f.pool, &inner));
    free_on(alloc_on(11, f.b), f.b);
    vramp_peak_report report = report_of(outer);
    REQUIRE(report.start_live_bytes == 5 && report.peak_live_bytes == 30012);
    REQUIRE(report.live_bytes == 5 && report.peak_held_bytes == 12 * MIB);
    assert_int_equal(report_of(inner).peak_live_bytes, 16);
    vramp_peak_end(outer);
    spike(NULL);
    assert_int_equal(report_of(inner).peak_live_bytes, 30012);
}

typedef struct walker {
    size_t count, bytes, stop_after;
    uintptr_t last;
} walker;

static int free_each(void *context, const vramp_block_info *block)
{
    walker *w = context;
    REQUIRE((uintptr_t)block->address > w->last);
    w->last = (uintptr_t)block->address;
    w->bytes += block->bytes;
    free_on(block->address, f.a);
    return ++w->count == w->stop_after;
}

static void a_walk_meets_each_live_block_once(void **state)
{
    (void)state;
    uint64_t seed = 1;
    size_t live = 0;
    open_pool(0, 0);
    for (int i = 0; i < 300; i++) {
        size_t bytes = random_size(&seed, 4 * MIB);
        void *block = alloc_on(bytes, f.a);
        if (i % 3 == 0)
            OK(i % 2 ? try_free(block, f.a) : vramp_pool_free_unordered(f.pool, block));
        else if (i % 3 == 1)
            OK(vramp_pool_use(f.pool, block, f.b));
        live += i % 3 ? bytes : 0;
    }
    walker first = {.stop_after = 50}, rest = {0};
    OK(vramp_pool_walk(f.pool, free_each, &first));
    OK(vramp_pool_walk(f.pool, free_each, &rest));
    REQUIRE(first.count == 50 && rest.count == 150 && first.bytes + rest.bytes == live);
}

static void find_ends_where_the_request_does(void **state)
{
    (void)state;
    static const size_t sizes[] = {100, 40 * KIB + 1, 3 * GIB + 1};
    vramp_block_info info = {.struct_size = sizeof info};
    open_pool(0, 0);
    for (size_t i = 0; i < VR_COUNT(sizes); i++) {
        char *block = alloc_on(sizes[i], NULL);
        REQUIRE(block_info(block + sizes[i] - 1).address == block);
        EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_pool_find(f.pool, block + sizes[i], &info));
    }
}

static void the_check_notices_damage(void **state)
{
    (void)state;
    open_pool(0, 0);
    alloc_on(100, NULL);
    alloc_on(3 * MIB, NULL);
    for (vr_id id = 1; id < f.pool->nodes.count; id++) {
        vr_node *node = &f.pool->nodes.items[id];
        if (node->kind == VR_SPARE || !node->above)
            continue;
        node->size += 256;
        EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_check(f.pool));
        node->size -= 256;
    }
    f.pool->live++;
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_check(f.pool));
    SAYS("damaged");
    f.pool->live--;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(statistics_add_up),
        TEST(a_scope_is_exact_through_warm_caches),
        TEST(a_walk_meets_each_live_block_once),
        TEST(find_ends_where_the_request_does),
        TEST(the_check_notices_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
