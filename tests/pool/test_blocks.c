/* Sizes, alignment, bad pointers and addresses. */
#include "support/fixture.h"

#include <string.h>

static const uint64_t modes[] = {0, VRAMP_POOL_PLAIN, VRAMP_POOL_PINNED, VRAMP_POOL_NEVER_WAIT};

static void blocks_of_every_size_hold_their_bytes(void **state)
{
    (void)state;
    enum {
        COUNT = 150
    };
    for (size_t m = 0; m < VR_COUNT(modes); m++) {
        void *blocks[COUNT];
        size_t sizes[COUNT], live = 0;
        uint64_t seed = m;
        open_pool(0, modes[m]);
        for (uint32_t i = 0; i < COUNT; i++) {
            live += sizes[i] = random_size(&seed, 4 * MIB);
            blocks[i] = alloc_on(sizes[i], i % 2 ? f.a : NULL);
            fill_on(blocks[i], sizes[i], i, f.a);
        }
        assert_int_equal(stats().live_bytes, live);
        for (uint32_t i = 0; i < COUNT; i++) {
            compare_on(blocks[i], sizes[i], i, f.a);
            free_on(blocks[i], f.a);
        }
        OK(vramp_pool_trim(f.pool, 0));
        REQUIRE(stats().live_bytes == 0 && stats().live_blocks == 0);
        close_pool();
    }
}

static void every_slot_size_is_kept_exactly(void **state)
{
    (void)state;
    open_pool(0, 0);
    for (size_t bytes = 1; bytes <= 33 * KIB; bytes += bytes % 256 == 1 ? 254 : 1) {
        char *first = alloc_on(bytes, f.a), *second = alloc_on(bytes, f.a);
        REQUIRE(!overlaps(first, bytes, second, bytes));
        REQUIRE(block_info(second + bytes - 1).address == second);
        assert_int_equal(block_info(first).bytes, bytes);
        free_on(first, f.a);
        free_on(second, f.a);
    }
}

static void alignment_is_met_on_request(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 700, 5000, 20 * KIB, 40 * KIB, 3 * MIB + 256};
    void *block;
    for (size_t m = 0; m < 2; m++) {
        open_pool(0, modes[m]);
        for (size_t alignment = 1; alignment <= 2 * MIB; alignment *= 2)
            for (size_t i = 0; i < 2 * VR_COUNT(sizes); i++) {
                OK(vramp_pool_alloc_aligned(f.pool, sizes[i / 2], alignment, f.a, &block));
                REQUIRE((uintptr_t)block % alignment == 0 && (uintptr_t)block % 256 == 0);
                assert_int_equal(block_info(block).bytes, sizes[i / 2]);
            }
        EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_alloc_aligned(f.pool, 1, 0, NULL, &block));
        EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_alloc_aligned(f.pool, 1, 768, NULL, &block));
        EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_alloc_aligned(f.pool, 1, 4 * MIB, NULL, &block));
        close_pool();
    }
}

static void p15_extreme_sizes(void **state)
{
    (void)state;
    void *block = &block;
    open_pool(0, 0);
    OK(vramp_pool_alloc(f.pool, 0, &block));
    REQUIRE(block == NULL);
    OK(vramp_pool_free(f.pool, NULL));
    free_on(alloc_on(1, NULL), NULL);
    for (size_t less = 0; less < 3 * MIB; less = less * 2 + 255) {
        block = &block;
        EXPECT(VRAMP_ERROR_DEVICE_MEMORY,
               vramp_pool_alloc_async(f.pool, SIZE_MAX - less, f.a, &block));
        REQUIRE(block == NULL);
    }
    REQUIRE(vramp_status_is_out_of_memory(vramp_pool_alloc(f.pool, (size_t)1 << 45, &block)));

    char *large = alloc_on(4 * GIB + 1, f.a), *next = alloc_on(2 * MIB, f.a);
    REQUIRE(!overlaps(large, 4 * GIB + 1, next, 2 * MIB));
    assert_int_equal(block_info(large + 4 * GIB).bytes, 4 * GIB + 1);
    fill_on(large + 4 * GIB, 1, 9, f.a);
    compare_on(large + 4 * GIB, 1, 9, f.a);
    free_on(large, f.a);
    assert_int_equal(stats().live_bytes, 2 * MIB);
}

static void require_bad_frees_refused(char *block, size_t bytes)
{
    vramp_stream *const streams[] = {NULL, f.a};
    for (size_t s = 0; s < 2; s++) {
        EXPECT(VRAMP_ERROR_NOT_A_BLOCK, try_free(block + 1, streams[s]));
        SAYS("1 bytes into the block");
        EXPECT(VRAMP_ERROR_NOT_A_BLOCK, try_free(block + bytes - 1, streams[s]));
        EXPECT(VRAMP_ERROR_NOT_A_BLOCK, try_free(block + 256, streams[s]));
    }
    size_t live = stats().live_bytes;
    free_on(block, f.a);
    for (size_t s = 0; s < 2; s++) {
        EXPECT(VRAMP_ERROR_NOT_A_BLOCK, try_free(block, streams[s]));
        SAYS("freed already");
    }
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_pool_free_unordered(f.pool, block));
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_pool_use(f.pool, block, f.b));
    assert_int_equal(stats().live_bytes, live - bytes);
    OK(vramp_pool_check(f.pool));
}

static void p15_bad_frees_give_a_status(void **state)
{
    (void)state;
    static const size_t sizes[] = {1000, 32 * KIB, 100 * KIB, 3 * MIB};
    char on_stack;
    void *const foreign[] = {&on_stack, f.differs, (void *)256, (void *)UINTPTR_MAX};
    open_pool(0, 0);
    for (size_t i = 0; i < VR_COUNT(sizes); i++)
        require_bad_frees_refused(alloc_on(sizes[i], f.a), sizes[i]);
    for (size_t i = 0; i < VR_COUNT(foreign); i++)
        EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_pool_free(f.pool, foreign[i]));

    void *block = alloc_on(100, f.a);
    OK(vramp_pool_free_unordered(f.pool, block));
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, try_free(block, f.a));
}

static void p15_bad_frees_in_a_view(void **state)
{
    (void)state;
    void *blocks[4];
    open_pool(16 * MIB, 0);
    for (int i = 0; i < 4; i++)
        blocks[i] = alloc_on(4 * MIB, f.a);
    free_on(blocks[0], f.a);
    free_on(blocks[2], f.a);
    char *joined = alloc_on(8 * MIB, f.a);
    REQUIRE(block_info(joined).in_view);
    /* The home of a view's bytes is not a block. */
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_pool_free(f.pool, blocks[0]));
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_pool_use(f.pool, blocks[2], f.b));
    require_bad_frees_refused(joined, 8 * MIB);
    assert_int_equal(spy.bytes_copied, 0);
}

static void null_arguments_give_a_status(void **state)
{
    (void)state;
    void *block;
    vramp_pool *pool;
    open_pool(0, 0);
    free_on(alloc_on(1, NULL), NULL);
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_alloc(NULL, 1, &block));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_alloc(f.pool, 1, NULL));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_alloc_async(f.pool, 1, NULL, &block));
    SAYS("vramp_stream_wrap");
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_free(NULL, &block));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_free_async(f.pool, &block, NULL));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_query(f.pool, NULL));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_create(NULL, NULL, &pool));
    vramp_pool_options options = {.struct_size = sizeof options, .flags = 1U << 20};
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_create(f.device, &options, &pool));
    options = (vramp_pool_options){.struct_size = sizeof options, .limit_bytes = MIB};
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_create(f.device, &options, &pool));
    SAYS("less than one chunk");
}

#define STEP_BLOCKS 1500

/* Allocates, frees some midway, and frees the rest in a shuffled order: the same each time. */
static void run_step(uint64_t seed, void **addresses)
{
    void *live[STEP_BLOCKS];
    size_t count = 0;
    for (size_t i = 0; i < STEP_BLOCKS || count;) {
        if (i < STEP_BLOCKS && (count == 0 || random_below(&seed, 3))) {
            addresses[i++] = live[count++] = alloc_on(random_size(&seed, 16 * MIB), f.a);
            continue;
        }
        size_t victim = random_below(&seed, count);
        free_on(live[victim], f.a);
        live[victim] = live[--count];
    }
}

static void p10_a_repeated_step_gets_the_same_addresses(void **state)
{
    (void)state;
    static void *before[STEP_BLOCKS], *now[STEP_BLOCKS];
    for (uint64_t seed = 0; seed < (fixture_on_gpu() ? 2U : 10U); seed++) {
        uint64_t weights = seed + 100;
        open_pool(0, 0);
        for (int i = 0; i < 400; i++) {
            now[i] = alloc_on(random_size(&weights, 4 * MIB), f.a);
            if (i % 3 == 2)
                free_on(now[i - 1], f.a);
        }
        for (int warm = 0; warm < 5; warm++)
            run_step(seed, before);
        long calls = spy.calls;
        for (int step = 0; step < 3; step++) {
            run_step(seed, now);
            REQUIRE(memcmp(now, before, sizeof now) == 0);
        }
        assert_int_equal(spy.calls, calls);
        close_pool();
    }
}

/* Streams take turns at needing most of the memory, so each uses bytes that others freed. */
static void run_step_on_streams(uint64_t seed, void **addresses)
{
    void *live[2][12] = {0};
    for (size_t i = 0; i < STEP_BLOCKS; i++) {
        size_t busy = i / 100 % 2, stream = random_below(&seed, 2);
        void **slot = &live[stream][random_below(&seed, 12)];
        free_on(*slot, stream ? f.b : f.a);
        size_t bytes = MIB + random_below(&seed, stream == busy ? 64 * MIB : MIB);
        addresses[i] = *slot = alloc_on(bytes, stream ? f.b : f.a);
    }
    for (size_t i = 0; i < 24; i++)
        free_on(live[i % 2][i / 2], i % 2 ? f.b : f.a);
}

static void p10_so_does_a_step_on_several_streams(void **state)
{
    (void)state;
    static void *before[STEP_BLOCKS], *now[STEP_BLOCKS];
    for (uint64_t seed = 0; seed < (fixture_on_gpu() ? 1U : 5U); seed++) {
        open_pool(0, 0);
        alloc_on(50 * MIB, f.a);
        for (int warm = 0; warm < 4; warm++)
            run_step_on_streams(seed, before);
        long calls = spy.memory_calls;
        run_step_on_streams(seed, now);
        REQUIRE(stats().views > 0 && spy.memory_calls == calls);
        REQUIRE(memcmp(now, before, sizeof now) == 0);
        close_pool();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(blocks_of_every_size_hold_their_bytes),
        TEST(every_slot_size_is_kept_exactly),
        TEST(alignment_is_met_on_request),
        TEST(p15_extreme_sizes),
        TEST(p15_bad_frees_give_a_status),
        TEST(p15_bad_frees_in_a_view),
        TEST(null_arguments_give_a_status),
        TEST(p10_a_repeated_step_gets_the_same_addresses),
        TEST(p10_so_does_a_step_on_several_streams),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
