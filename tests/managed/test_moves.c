/* What moves, and what does not. Bytes are counted at the driver's table. */
#include "managed/rig.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static void open_default(void)
{
    open_managed(0, (vramp_managed_options){0});
}

static void a_buffer_takes_no_memory_until_it_is_used(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(256 * MIB);
    REQUIRE(counters().ram_bytes == 0 && counters().device_bytes == 0 && spy.chunks == 0);
    REQUIRE(where(data, 256 * MIB).blank_bytes == 256 * MIB);

    device_reads(data + 64 * MIB, 4 * MIB, 0, f.a);
    require_patterns_held();
    REQUIRE(counters().device_bytes == 4 * MIB && counters().ram_bytes == 0 && copied() == 0);

    REQUIRE(host_has(data + 65 * MIB, PAGE, 0));
    host_writes(data + 100 * MIB, 4, 7);
    /* A system may be set to give huge pages. */
    REQUIRE(counters().ram_bytes >= PAGE && counters().ram_bytes <= 4 * MIB && copied() == 0);
    OK(vramp_managed_free(rig.managed, data));
    REQUIRE(counters().ram_bytes == 0 && spy.chunks == 0 && spy.reserved_bytes == 0);
}

static void only_stale_pages_move(void **state)
{
    (void)state;
    open_default();
    size_t bytes = 21 * MIB + 100;
    char *data = new_buffer(bytes);
    host_writes(data, bytes, 1);
    vramp_lease lease = 0;
    void *pointer = NULL;
    OK(try_acquire(range_of(data + 4, bytes - 4, READ), f.a, &lease, &pointer));
    REQUIRE((pointer == data + 4) == fixture_on_gpu());
    compare_there(pointer, bytes - 4, 1, f.a);
    release(lease);
    assert_int_equal(copied(), 21 * MIB + PAGE);

    /* Read-only data is current on both sides. */
    uint64_t faults = counters().faults;
    REQUIRE(host_has(data, bytes, 1));
    device_reads(data, bytes, 1, f.b);
    REQUIRE(copied() == 0 && counters().faults == faults);
    vramp_location both = where(data, bytes);
    REQUIRE(both.host_bytes == both.page_bytes && both.device_bytes == both.page_bytes);
    REQUIRE(both.buffer == data && both.buffer_bytes == bytes && both.devices == 1);

    host_writes(data + 5 * MIB + 8, 4, 2);
    device_reads(data + 5 * MIB + 8, 4, 2, f.a);
    device_reads(data, 5 * MIB + 8, 1, f.a);
    assert_int_equal(copied(), PAGE);

    device_writes(data + 9 * MIB, 2 * PAGE, 3, f.a);
    REQUIRE(where(data, bytes).host_bytes == both.page_bytes - 2 * PAGE);
    REQUIRE(host_has(data + 9 * MIB, 2 * PAGE, 3) && host_has(data + 6 * MIB, 3 * MIB, 1));
    assert_int_equal(copied(), 2 * PAGE);
    vramp_managed_stats now = counters();
    assert_int_equal(now.bytes_to_device + now.bytes_to_host, spy.bytes_copied);
}

static void an_overwrite_moves_only_the_pages_at_its_ends(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(8 * MIB);
    host_writes(data, 8 * MIB, 1);
    device_writes(data + 100, 6 * MIB, 2, f.a);
    assert_int_equal(copied(), 2 * PAGE);

    vramp_lease lease = acquire(data + MIB + 100, 2 * MIB, OVERWRITE, NULL);
    assert_int_equal(copied(), 2 * PAGE);
    host_writes(data + MIB + 100, 2 * MIB, 3);
    release(lease);
    const struct {
        size_t first, end;
        uint32_t pattern;
    } parts[] = {{0, 100, 1},
                 {100, MIB + 100, 2},
                 {MIB + 100, 3 * MIB + 100, 3},
                 {3 * MIB + 100, 6 * MIB + 100, 2},
                 {6 * MIB + 100, 8 * MIB, 1}};
    for (size_t i = 0; i < VR_COUNT(parts); i++) {
        device_reads(data + parts[i].first, parts[i].end - parts[i].first, parts[i].pattern, f.a);
        REQUIRE(host_has(data + parts[i].first, parts[i].end - parts[i].first, parts[i].pattern));
    }
}

static void sparse_touches_move_their_own_pages_alone(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(32 * MIB);
    device_writes(data, 32 * MIB, 1, f.a);
    for (size_t at = 0; at < 32 * MIB; at += MIB)
        REQUIRE(host_has(data + at, PAGE, 1));
    assert_int_equal(copied(), 32 * PAGE);
    for (size_t at = 0; at < 32 * MIB; at += MIB)
        host_writes(data + at, PAGE, 2);
    release(acquire(data, 32 * MIB, WRITE, f.a));
    assert_int_equal(copied(), 32 * PAGE);
    device_reads(data + 31 * MIB, PAGE, 2, f.a);
    REQUIRE(counters().pinned_bytes == 0);
}

static void sequential_access_reads_ahead_in_either_direction(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(32 * MIB);
    device_writes(data, 32 * MIB, 1, f.a);
    REQUIRE(host_has(data, 5 * MIB, 1));
    REQUIRE(copied() <= 10 * MIB && counters().faults <= 16);
    for (size_t at = 32 * MIB; at > 27 * MIB; at -= PAGE)
        REQUIRE(host_has(data + at - PAGE, PAGE, 1));
    REQUIRE(copied() <= 10 * MIB && counters().faults <= 32);

    release(acquire(data, 32 * MIB, READ, f.a));
    copied();
    host_writes(data + 10 * MIB, 3 * MIB, 2);
    device_reads(data + 10 * MIB, 3 * MIB, 2, f.a);
    REQUIRE(counters().faults <= 48 && where(data, 32 * MIB).device_bytes >= 29 * MIB);
}

static void a_host_lease_needs_no_fault(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(100 * MIB);
    device_writes(data, 100 * MIB, 1, f.a);
    vramp_range ranges[] = {range_of(data, 90 * MIB, READ), range_of(NULL, 0, WRITE),
                            range_of(data + 89 * MIB, 2 * MIB, WRITE)};
    vramp_lease lease = 0;
    OK(vramp_managed_acquire_host(rig.managed, ranges, 3, &lease));
    REQUIRE(ranges[0].pointer == data && !ranges[1].pointer &&
            ranges[2].pointer == data + 89 * MIB);
    assert_int_equal(copied(), 91 * MIB);
    REQUIRE(host_has(data, 91 * MIB, 1) && where(data + 89 * MIB, 1).held_ranges == 2);
    host_writes(data + 89 * MIB, 2 * MIB, 2);
    release(lease);
    REQUIRE(counters().faults == 0 && where(data, 100 * MIB).held_ranges == 0);
    device_reads(data + 89 * MIB, 2 * MIB, 2, f.a);
    assert_int_equal(copied(), 2 * MIB);
}

static void await_host(const char *data, size_t bytes)
{
    for (int tries = 0; where(data, bytes).host_bytes < bytes; tries++) {
        REQUIRE(tries < 20000);
        usleep(1000);
    }
}

static void a_prefetch_moves_data_without_waiting_for_kernels(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(24 * MIB);
    host_writes(data, 24 * MIB, 1);
    OK(vramp_managed_prefetch(rig.managed, data, 24 * MIB, f.device));
    REQUIRE(copied() == 24 * MIB && where(data, 24 * MIB).device_bytes == 24 * MIB);
    device_reads(data, 24 * MIB, 1, f.a);

    hold *h = hold_stream(f.a);
    device_writes(data, 24 * MIB, 2, f.a);
    OK(vramp_managed_prefetch(rig.managed, data, 24 * MIB, NULL));
    REQUIRE(copied() == 0);
    hold_release(h);
    await_host(data, 24 * MIB);
    REQUIRE(host_has(data, 24 * MIB, 2) && copied() == 24 * MIB);

    /* One that is overtaken by another write is dropped, and holds nobody up. */
    h = hold_stream(f.a);
    device_writes(data, 24 * MIB, 3, f.a);
    OK(vramp_managed_prefetch(rig.managed, data, 24 * MIB, NULL));
    device_writes(data, 24 * MIB, 4, f.a);
    hold_release(h);
    require_patterns_held();
    usleep(20000);
    REQUIRE(copied() == 0 && host_has(data, PAGE, 4));

    /* Nor does one outlive its buffer. */
    OK(vramp_managed_prefetch(rig.managed, data, 24 * MIB, NULL));
    OK(vramp_managed_free(rig.managed, data));
}

static void a_discard_leaves_zeros_and_gives_memory_back(void **state)
{
    (void)state;
    /* The first half gets pinned, and the second does not. */
    open_managed(
        0, (vramp_managed_options){.pinned_limit_bytes = 8 * MIB, .largest_chunk_bytes = 2 * MIB});
    char *data = new_buffer(16 * MIB);
    host_writes(data, 16 * MIB, 1);
    release(acquire(data, 16 * MIB, WRITE, f.a));
    copied();
    OK(vramp_managed_discard(rig.managed, data + 100, 16 * MIB - 200));
    REQUIRE(where(data, 16 * MIB).blank_bytes == 16 * MIB - 2 * PAGE);
    assert_int_equal(counters().device_bytes, 4 * MIB);
    assert_in_range(counters().ram_bytes, 8 * MIB, 10 * MIB);
    device_reads(data + PAGE, 16 * MIB - 2 * PAGE, 0, f.a);
    REQUIRE(host_has(data + PAGE, 16 * MIB - 2 * PAGE, 0) && copied() <= 2 * PAGE);
    REQUIRE(host_has(data, PAGE, 1) && host_has(data + 16 * MIB - PAGE, PAGE, 1));

    /* Copies must still reach the pages that the CPU sees. */
    device_writes(data, 16 * MIB, 2, f.a);
    REQUIRE(host_has(data, 16 * MIB, 2));
}

static void pinning_is_bounded_and_not_needed(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){.pinned_limit_bytes = 21 * MIB});
    char *data = new_buffer(40 * MIB);
    host_writes(data, 40 * MIB, 1);
    device_reads(data + 2 * MIB, 4 * MIB, 1, f.a);
    device_reads(data, 40 * MIB, 1, f.a);
    REQUIRE(counters().pinned_bytes == 20 * MIB && counters().bytes_unpinned == 20 * MIB);
    OK(vramp_managed_free(rig.managed, data));
    REQUIRE(counters().pinned_bytes == 0 && spy.pins == 0);

    spy.largest_registration = 1;
    data = new_buffer(4 * MIB);
    device_writes(data, 4 * MIB, 2, f.a);
    REQUIRE(host_has(data, 4 * MIB, 2));
    REQUIRE(counters().pinned_bytes == 0 && counters().bytes_unpinned == 24 * MIB);
}

static void a_resident_range_costs_no_memory_call_and_no_wait(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(32 * MIB);
    device_writes(data, 32 * MIB, 1, f.a);
    long calls = spy.memory_calls + spy.memory_queries + spy.stream_waits + spy.host_waits;
    for (int i = 0; i < 1000; i++)
        release(acquire(data + i % 16 * 2 * MIB, 2 * MIB, i % 3 ? WRITE : READ, f.a));
    assert_int_equal(spy.memory_calls + spy.memory_queries + spy.stream_waits + spy.host_waits,
                     calls);
    REQUIRE(copied() == 0);
}

static void a_lease_may_have_thousands_of_ranges(void **state)
{
    (void)state;
    enum {
        COUNT = 3000
    };
    static vramp_range ranges[COUNT];
    static vramp_lease leases[COUNT];
    open_default();
    char *data = new_buffer(COUNT * 2 * PAGE);
    for (size_t i = 0; i < COUNT; i++) {
        /* In no order, and each page is under a lease of its own and then under the one. */
        char *page = data + i * 7 % COUNT * 2 * PAGE;
        leases[i] = acquire(page, 4, WRITE, NULL);
        host_writes(page, 4, (uint32_t)i);
        ranges[i] = range_of(page, 4, READ);
    }
    REQUIRE(counters().leases == COUNT && where(data + 20 * PAGE, 20 * PAGE).held_ranges == 10);
    for (size_t i = 0; i < COUNT; i++)
        release(leases[i]);
    OK(vramp_managed_acquire(rig.managed, ranges, COUNT, f.a, leases));
    for (size_t i = 0; i < COUNT; i += 11) {
        compare_there(ranges[i].pointer, 4, (uint32_t)i, f.a);
        assert_int_equal(where(data, (i + 1) * PAGE).held_ranges, i / 2 + 1);
    }
    release(leases[0]);
    REQUIRE(copied() == COUNT * PAGE && counters().leases == 0);
}

static void arguments_may_lie_in_managed_memory(void **state)
{
    (void)state;
    open_default();
    struct {
        vramp_range range;
        vramp_lease lease;
        vramp_managed_stats stats;
        vramp_location location;
        char name[8];
        void *other;
    } *a = (void *)new_buffer(PAGE);
    char *data = new_buffer(PAGE);
    a->range = range_of(data, PAGE, WRITE);
    a->stats.struct_size = sizeof a->stats;
    a->location.struct_size = sizeof a->location;
    release(acquire(a, PAGE, WRITE, f.b));
    OK(vramp_managed_acquire(rig.managed, &a->range, 1, f.a, &a->lease));
    release(acquire(a, PAGE, WRITE, f.b));
    OK(vramp_managed_query(rig.managed, &a->stats));
    release(acquire(a, PAGE, WRITE, f.b));
    OK(vramp_managed_locate(rig.managed, data, PAGE, &a->location));
    release(acquire(a, PAGE, WRITE, f.b));
    OK(vramp_managed_alloc(rig.managed, 1, a->name, &a->other));
    REQUIRE(a->stats.buffers == 2 && a->location.held_ranges == 1 && a->other && a->range.pointer);
}

static void bad_ranges_and_leases_are_refused_by_name(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(MIB + 1), ordinary[1] = {0};
    void *none = data;
    vramp_lease lease = 1;
    OK(vramp_managed_alloc(rig.managed, 0, NULL, &none));
    REQUIRE(!none);
    EXPECT(VRAMP_ERROR_HOST_MEMORY, vramp_managed_alloc(rig.managed, SIZE_MAX, NULL, &none));
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, try_acquire(range_of(ordinary, 1, READ), f.a, &lease, NULL));
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_managed_discard(rig.managed, data + MIB + 1, 1));
    EXPECT(VRAMP_ERROR_ARGUMENT,
           try_acquire(range_of(data + 1, SIZE_MAX, READ), f.a, &lease, NULL));
    SAYS("past the end of buffer \"subject\"");
    EXPECT(VRAMP_ERROR_ARGUMENT, try_acquire(range_of(data, 1, 0), NULL, &lease, NULL));
    SAYS("access");
    REQUIRE((READ | WRITE) == WRITE);
    EXPECT(VRAMP_ERROR_ARGUMENT,
           try_acquire(range_of(data, 1, READ | OVERWRITE), f.a, &lease, NULL));
    vramp_range pair[] = {range_of(data, 1, WRITE), {.address = data, .bytes = 1, .access = READ}};
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_acquire(rig.managed, pair, 2, f.a, &lease));
    SAYS("ranges[1].struct_size");
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_acquire(rig.managed, pair, 1, NULL, &lease));
    REQUIRE(lease == 0 && spy.chunks == 0);

    lease = acquire(data + 8, 16, WRITE, f.a);
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_free(rig.managed, data));
    SAYS("16 bytes at offset 8");
    release(lease);
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_release(rig.managed, lease));
    SAYS("released already");
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_managed_free(rig.managed, data + 4));
    OK(vramp_managed_free(rig.managed, data));
    EXPECT(VRAMP_ERROR_NOT_A_BLOCK, vramp_managed_free(rig.managed, data));
}

static void bad_options_are_refused_by_name(void **state)
{
    (void)state;
    const size_t size = sizeof(vramp_managed_options);
    const struct {
        vramp_managed_options options;
        const char *words;
    } cases[] = {{{.struct_size = size, .flags = 64}, "flags"},
                 {{.struct_size = size, .largest_chunk_bytes = 6 * MIB}, "largest_chunk_bytes"},
                 {{.struct_size = size, .lease_seconds = -1}, "lease_seconds"},
                 {{.struct_size = size, .work_seconds = NAN}, "work_seconds"}};
    for (size_t i = 0; i < VR_COUNT(cases); i++) {
        EXPECT(VRAMP_ERROR_ARGUMENT,
               vramp_managed_create(&f.device, 1, &cases[i].options, &rig.managed));
        SAYS(cases[i].words);
    }
    vramp_device *twice[] = {f.device, f.device};
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_create(twice, 2, NULL, &rig.managed));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_create(twice, 0, NULL, &rig.managed));
    f.device->driver.info.maps_chunks = 0;
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_create(twice, 1, NULL, &rig.managed));
    SAYS("virtual memory management");
}

static void a_lease_is_held_around_a_graph_and_not_taken_in_it(void **state)
{
    (void)state;
    open_default();
    char *data = new_buffer(MIB);
    vramp_lease lease = 0, inner = 0;
    void *pointer = NULL;
    static spy_graph graph;
    OK(try_acquire(range_of(data, MIB, WRITE), f.a, &lease, &pointer));
    spy_capture_begin(f.a, &graph);
    fill_on(pointer, MIB, 5, f.a);
    EXPECT(VRAMP_ERROR_CAPTURE, try_acquire(range_of(data, 4, READ), f.a, &inner, NULL));
    EXPECT(VRAMP_ERROR_CAPTURE, vramp_managed_release(rig.managed, lease));
    spy_capture_end();
    OK(spy_graph_launch(&graph, f.a));
    release(lease);
    REQUIRE(host_has(data, MIB, 5));
}

int main(void)
{
    fixture_require_device();
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(a_buffer_takes_no_memory_until_it_is_used),
        MANAGED_TEST(only_stale_pages_move),
        MANAGED_TEST(an_overwrite_moves_only_the_pages_at_its_ends),
        MANAGED_TEST(sparse_touches_move_their_own_pages_alone),
        MANAGED_TEST(sequential_access_reads_ahead_in_either_direction),
        MANAGED_TEST(a_host_lease_needs_no_fault),
        MANAGED_TEST(a_prefetch_moves_data_without_waiting_for_kernels),
        MANAGED_TEST(a_discard_leaves_zeros_and_gives_memory_back),
        MANAGED_TEST(pinning_is_bounded_and_not_needed),
        MANAGED_TEST(a_resident_range_costs_no_memory_call_and_no_wait),
        MANAGED_TEST(a_lease_may_have_thousands_of_ranges),
        MANAGED_TEST(arguments_may_lie_in_managed_memory),
        MANAGED_TEST(bad_ranges_and_leases_are_refused_by_name),
        MANAGED_TEST(bad_options_are_refused_by_name),
        MANAGED_TEST(a_lease_is_held_around_a_graph_and_not_taken_in_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
