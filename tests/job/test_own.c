/* A callback with a caching allocator of its own, which tells the job what that did. */
#include "job/trial.h"

#include <unistd.h>

#define ITEMS 100000
#define DEVICE_BYTES (256 * MIB)

/* It keeps one block of the device, as large as the most that has been live. */
static struct {
    uintptr_t block;
    size_t held, live, item_bytes, keeps, releases;
} cache;

static void release(void *context, size_t device_index)
{
    NOTE(context == &t && device_index == 0);
    NOTE(!cache.held || VR_DRIVER(&spy.inner, plain_free, cache.block) == VRAMP_OK);
    cache.held = 0;
    cache.releases++;
}

static vramp_status reserve(size_t bytes)
{
    if (bytes <= cache.held)
        return VRAMP_OK;
    if (cache.held)
        VR_TRY(VR_DRIVER(&spy.inner, plain_free, cache.block));
    cache.held = 0;
    VR_TRY(VR_DRIVER(&spy.inner, plain_alloc, vr_round_up(bytes, 2 * MIB), &cache.block));
    cache.held = vr_round_up(bytes, 2 * MIB);
    return VRAMP_OK;
}

static vramp_status use_cache(const vramp_segment *s)
{
    vramp_own_memory *own = s->own;
    NOTE(own->struct_size == sizeof *own && !own->peak_live_bytes && !own->held_bytes);
    own->start_live_bytes = cache.live;
    own->start_held_bytes = cache.held;
    own->peak_live_bytes = cache.live + cache.item_bytes * s->items;
    vramp_status status = reserve(own->peak_live_bytes);
    own->live_bytes = cache.live += s->probe ? 0 : cache.keeps;
    own->held_bytes = cache.held;
    return status;
}

static void begin_cached(size_t item_bytes)
{
    trial_close(NULL);
    fixture_open_sized(DEVICE_BYTES);
    open_pool(0, 0);
    begin_relay(ITEMS);
    memset(&cache, 0, sizeof cache);
    cache.item_bytes = item_bytes;
    t.before = use_cache;
    t.options.release_cache = release;
}

static void its_blocks_are_predicted_and_counted_exactly(void **state)
{
    (void)state;
    begin_cached(1000);
    t.options.limit_bytes = 16 * MIB;
    OK(run_trial());
    vramp_job_device_report d = DEVICE_REPORT(0);
    REQUIRE(MODEL.item_bytes == 1000 && REPORT.retries == 0);
    assert_in_range(d.peak_bytes, 12 * MIB, 16 * MIB);
    assert_int_equal(d.peak_bytes, d.predicted_peak_bytes);
    REQUIRE(d.outside_bytes == 0 && d.predicted_outside_bytes == 0 && d.kept_bytes == 0);
    release(&t, 0);
}

/* After one segment the device looks nearly full. */
static void its_cache_is_not_taken_for_memory_that_is_gone(void **state)
{
    (void)state;
    begin_cached(16 * KIB);
    OK(reserve(DEVICE_BYTES));
    OK(run_trial());
    assert_in_range(REPORT.planned_segments, 7, 9);
    REQUIRE(REPORT.segments == REPORT.planned_segments && REPORT.retries == 0);
    assert_int_equal(cache.releases, 2); /* before the probes, and before the plan */
    release(&t, 0);
}

static void j1_what_it_keeps_makes_later_segments_smaller(void **state)
{
    (void)state;
    begin_cached(1000);
    cache.keeps = 512 * KIB;
    t.options.limit_bytes = 16 * MIB;
    OK(run_trial());
    vramp_job_device_report d = DEVICE_REPORT(0);
    REQUIRE(REPORT.segments > REPORT.planned_segments);
    assert_in_range(d.peak_bytes, 14 * MIB, 16 * MIB + cache.keeps); /* one was on its way */
    assert_int_equal(d.kept_bytes, cache.live);
    release(&t, 0);
}

/* A block that comes and goes, for long enough that a sample sees it if any is taken. */
static vramp_status be_disturbed(const vramp_segment *s)
{
    (void)s;
    uintptr_t block;
    VR_TRY(VR_DRIVER(&spy.inner, plain_alloc, 64 * MIB, &block));
    long seen = spy.memory_queries + 2;
    for (int waits = 0; !t.options.flags && spy.memory_queries < seen && NOTE(waits < 20000);
         waits++)
        usleep(200);
    usleep(2000);
    return VR_DRIVER(&spy.inner, plain_free, block);
}

static void without_sampling_another_program_is_not_taken_for_the_callback(void **state)
{
    (void)state;
    for (uint64_t flags = 0; flags <= VRAMP_JOB_NO_SAMPLING; flags += VRAMP_JOB_NO_SAMPLING) {
        begin_cached(0);
        t.before = be_disturbed;
        t.options.flags = flags;
        t.options.limit_bytes = MIB;
        EXPECT(flags ? VRAMP_OK : VRAMP_ERROR_OVER_LIMIT, run_trial());
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(its_blocks_are_predicted_and_counted_exactly),
        TRIAL(its_cache_is_not_taken_for_memory_that_is_gone),
        TRIAL(j1_what_it_keeps_makes_later_segments_smaller),
        TRIAL(without_sampling_another_program_is_not_taken_for_the_callback),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
