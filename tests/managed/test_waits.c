/* Who waits for whom, shown by holding streams back. */
#include "base/clock.h"
#include "managed/rig.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char *data;

static void open_with_data(size_t bytes, vramp_managed_options options)
{
    open_managed(0, options);
    data = new_buffer(bytes);
    host_writes(data, bytes, 1);
}

static void read_a_2(void *address)
{
    REQUIRE(host_has(address, 4, 2));
}

static void write_a_3(void *address)
{
    host_writes(address, 4, 3);
}

static void m1_the_host_waits_for_a_kernel_that_writes_its_page(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    hold *h = hold_stream(f.a);
    device_writes(data, MIB, 2, f.a);
    errand *reader = errand_start(read_a_2, data + 8);
    REQUIRE(errand_is_waiting(reader));
    hold_release(h);
    errand_finish(reader);
}

static void m1_the_host_reads_beside_a_reading_kernel_but_waits_to_write(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    device_writes(data, MIB, 2, f.a);
    OK(vramp_stream_synchronize(f.a));
    hold *h = hold_stream(f.a);
    device_reads(data, MIB, 2, f.a);
    REQUIRE(host_has(data, MIB, 2));
    errand *writer = errand_start(write_a_3, data + 8);
    REQUIRE(errand_is_waiting(writer));
    hold_release(h);
    errand_finish(writer);
    device_reads(data + 8, 4, 3, f.a);
}

static void m1_the_host_waits_for_no_other_kernel(void **state)
{
    (void)state;
    open_with_data(8 * MIB, (vramp_managed_options){0});
    char *other = new_buffer(4 * MIB);
    device_writes(data, 8 * MIB, 2, f.a);
    device_writes(other, 4 * MIB, 2, f.a);
    /* Later kernels on the same stream, on pages in the middle of what the host will read. */
    hold *h = hold_stream(f.a);
    char *busy = data + 3 * MIB;
    for (size_t page = 0; page < 20; page++)
        device_writes(busy + page * PAGE, PAGE, 4, f.a);
    vramp_lease lease = acquire(data + 6 * MIB, PAGE, WRITE, f.b);
    errand *blocked = errand_start(write_a_3, busy);
    REQUIRE(errand_is_waiting(blocked));

    REQUIRE(host_has(data, 3 * MIB, 2) && host_has(other, 4 * MIB, 2));
    host_writes(busy + 20 * PAGE, 3 * MIB - 20 * PAGE, 5);
    release(acquire(data + 7 * MIB, MIB, WRITE, NULL));
    device_reads(other, 4 * MIB, 2, f.b);
    REQUIRE(errand_is_waiting(blocked));
    hold_release(h);
    errand_finish(blocked);
    release(lease);
    REQUIRE(host_has(busy, 4, 3) && host_has(busy + 4, 20 * PAGE - 4, 4));
}

static void m1_the_host_waits_for_a_release(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    vramp_lease lease = 0;
    void *pointer = NULL;
    OK(try_acquire(range_of(data, MIB, WRITE), f.a, &lease, &pointer));
    errand *reader = errand_start(read_a_2, data);
    REQUIRE(errand_is_waiting(reader));
    /* The holder is not made to queue behind one who waits for it. */
    release(acquire(data, MIB, WRITE, f.a));
    fill_on(pointer, MIB, 2, f.a);
    release(lease);
    errand_finish(reader);
}

static struct {
    vramp_lease lease;
    vramp_status status;
    char message[VR_MESSAGE_SIZE];
} stuck;

static int release_when_stuck(void *context, vramp_status status, const char *message)
{
    stuck.status = status;
    snprintf(stuck.message, sizeof stuck.message, "%s", message);
    return context == &stuck && vramp_managed_release(rig.managed, stuck.lease) == VRAMP_OK;
}

static void m1_a_lease_left_for_good_ends_the_wait_with_its_name(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){.lease_seconds = 0.05,
                                                .on_stuck = release_when_stuck,
                                                .context = &stuck});
    stuck.lease = acquire(data + PAGE, 100, WRITE, f.a);
    vramp_lease lease = 0;
    double start = vr_seconds();
    EXPECT(VRAMP_ERROR_TIMEOUT, try_acquire(range_of(data, MIB, READ), NULL, &lease, NULL));
    REQUIRE(vr_seconds() - start >= 0.05);
    SAYS("gave up after 0.05 s: 100 bytes at offset 4096 of buffer \"subject\"");
    SAYS("still acquired for writing on device");
    EXPECT(VRAMP_ERROR_TIMEOUT,
           try_acquire(range_of(data + PAGE + 200, 4, READ), NULL, &lease, NULL));
    SAYS("wanted at offset 4296 shares a page");
    EXPECT(VRAMP_ERROR_TIMEOUT, try_acquire(range_of(data, MIB, READ), f.b, &lease, NULL));
    EXPECT(VRAMP_ERROR_TIMEOUT, vramp_managed_discard(rig.managed, data, MIB));

    REQUIRE(host_has(data, MIB, 1));
    REQUIRE(stuck.status == VRAMP_ERROR_TIMEOUT && strstr(stuck.message, "at offset 4096 of buf"));
}

static void m1_the_wait_for_queued_work_has_its_own_bound(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){.lease_seconds = 0.001, .work_seconds = 0.2});
    hold *h = hold_stream(f.a);
    device_writes(data, MIB, 2, f.a);
    vramp_lease lease = 0;
    EXPECT(VRAMP_ERROR_TIMEOUT, try_acquire(range_of(data, 4, READ), NULL, &lease, NULL));
    SAYS("gave up after 0.2 s");
    SAYS("queued work");
    EXPECT(VRAMP_ERROR_TIMEOUT, vramp_managed_free(rig.managed, data));
    hold_release(h);
    require_patterns_held();
    REQUIRE(counters().buffers == 1 && where(data, MIB).device_bytes == MIB);
}

static void streams_are_ordered_on_the_device(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    hold *h = hold_stream(f.a);
    device_writes(data, MIB, 2, f.a);
    device_reads(data, MIB, 2, f.b);
    usleep(20000);
    hold_release(h);

    /* A later write waits for an earlier read, also once that stream is closed. */
    vramp_stream *brief;
    OK(vramp_stream_create(f.device, &brief));
    h = hold_stream(brief);
    device_reads(data, MIB, 2, brief);
    vramp_stream_close(brief);
    device_writes(data + 100, 4, 3, f.b);
    usleep(20000);
    hold_release(h);
    REQUIRE(host_has(data + 100, 4, 3));
}

static void streams_that_do_not_conflict_do_not_wait(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    hold *h = hold_stream(f.a);
    device_reads(data, 100, 1, f.a);
    vramp_lease lease = acquire(data + 100, 100, WRITE, f.a);
    device_reads(data, 100, 1, f.b);
    device_writes(data + 200, 100, 2, f.b);
    OK(vramp_stream_synchronize(f.b));
    release(lease);
    hold_release(h);
    REQUIRE(host_has(data, 200, 1) && host_has(data + 200, 100, 2));
}

static void device_reads_a_3(void *stream)
{
    device_reads(data, 4, 3, stream);
}

static void a_device_waits_for_a_host_lease_that_writes(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    vramp_lease reading = acquire(data, MIB, READ, NULL);
    device_reads(data, MIB, 1, f.a);
    vramp_lease writing = acquire(data, 4, WRITE, NULL);
    errand *launcher = errand_start(device_reads_a_3, f.b);
    REQUIRE(errand_is_waiting(launcher));
    write_a_3(data);
    release(writing);
    errand_finish(launcher);
    release(reading);
}

static void release_elsewhere(void *lease)
{
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_release(rig.managed, *(vramp_lease *)lease));
    SAYS("per-thread");
}

static void the_per_thread_handle_is_a_stream_for_each_thread(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    vramp_stream *own;
    OK(vramp_stream_wrap(f.device, VRAMP_HANDLE_PER_THREAD, 0, &own));
    hold *h = hold_stream(own);
    vramp_lease lease = acquire(data, 4, WRITE, own);
    device_writes(data, 4, 3, own);
    errand_finish(errand_start(release_elsewhere, &lease));
    errand *other = errand_start(device_reads_a_3, own);
    REQUIRE(errand_is_waiting(other));
    release(lease);
    usleep(20000);
    hold_release(h);
    errand_finish(other);
    vramp_stream_close(own);
}

static void take_both_in_turn(void *stream)
{
    size_t first = stream == f.a ? 0 : MIB;
    for (int i = 0; i < 300; i++) {
        vramp_range ranges[] = {range_of(data + first, MIB, WRITE),
                                range_of(data + MIB - first, MIB, WRITE)};
        vramp_lease lease = 0;
        OK(vramp_managed_acquire(rig.managed, ranges, 2, stream, &lease));
        for (size_t j = 0; j < 2; j++)
            fill_on(ranges[j].pointer, PAGE, (uint32_t)first, stream);
        for (size_t j = 0; j < 2; j++)
            compare_there(ranges[j].pointer, PAGE, (uint32_t)first, stream);
        release(lease);
    }
}

static void ranges_in_opposite_orders_do_not_deadlock(void **state)
{
    (void)state;
    open_with_data(2 * MIB, (vramp_managed_options){0});
    errand *other = errand_start(take_both_in_turn, f.b);
    take_both_in_turn(f.a);
    errand_finish(other);
}

static void device_writes_a_4(void *stream)
{
    device_writes(data, MIB, 4, stream);
}

/* It sees the earlier launch's, unless it is slow to run again once it was served. */
static void read_a_2_or_4(void *address)
{
    uint32_t seen = *(volatile uint32_t *)address;
    REQUIRE(seen == 2 || seen == 4);
}

static void later_launches_do_not_starve_the_host(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    hold *h = hold_stream(f.a);
    device_writes(data, MIB, 2, f.a);
    uint64_t faults = counters().faults;
    errand *reader = errand_start(read_a_2_or_4, data);
    while (counters().faults == faults)
        usleep(100);
    errand *launcher = errand_start(device_writes_a_4, f.a);
    REQUIRE(errand_is_waiting(launcher));
    hold_release(h);
    errand_finish(reader);
    errand_finish(launcher);
}

static atomic_bool stop;

/* Neither lets go until the other has its next lease, unless that one is made to wait. */
static void overlap_leases(void *stream)
{
    static atomic_int taken;
    while (!stop) {
        vramp_lease lease = acquire(data, MIB, READ, stream);
        int own = ++taken;
        for (int i = 0; i < 100 && taken == own; i++)
            usleep(500);
        release(lease);
    }
}

static void start_overlapping(errand *pair[2], vramp_stream *a, vramp_stream *b)
{
    stop = false;
    pair[0] = errand_start(overlap_leases, a);
    pair[1] = errand_start(overlap_leases, b);
    while (where(data, MIB).held_ranges == 0)
        usleep(100);
    usleep(5000);
}

static void stop_overlapping(errand *pair[2])
{
    stop = true;
    errand_finish(pair[0]);
    errand_finish(pair[1]);
}

static void overlapping_leases_starve_nobody(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    OK(vramp_device_set_limit(f.device, 4 * MIB));
    char *other = new_buffer(4 * MIB);
    errand *pair[2];
    start_overlapping(pair, f.a, f.b);
    release(acquire(data, 4, WRITE, NULL));
    release(acquire(other, 4 * MIB, READ, f.a));
    stop_overlapping(pair);
    start_overlapping(pair, NULL, NULL);
    device_writes(data, 4, 2, f.a);
    stop_overlapping(pair);
}

static void device_reads_a_1(void *stream)
{
    device_reads(data, 4, 1, stream);
}

static void giving_way_ends_if_the_release_depends_on_it(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    vramp_lease lease = acquire(data, MIB, READ, f.a);
    errand *writer = errand_start(write_a_3, data + 8);
    REQUIRE(errand_is_waiting(writer));
    for (int i = 0; i < 3; i++)
        errand_finish(errand_start(device_reads_a_1, f.b));
    release(lease);
    errand_finish(writer);
}

static void release_it(void *lease)
{
    release(*(vramp_lease *)lease);
}

static void a_lease_can_be_released_after_its_stream_is_closed(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    vramp_stream *brief, *next;
    vramp_lease lease = 0;
    void *pointer = NULL;
    OK(vramp_stream_create(f.device, &brief));
    OK(try_acquire(range_of(data, MIB, WRITE), brief, &lease, &pointer));
    hold *h = hold_stream(brief);
    fill_on(pointer, MIB, 2, brief);
    vramp_stream_close(brief);
    /* It gets the same handle. */
    OK(vramp_stream_create(f.device, &next));
    errand *releasing = errand_start(release_it, &lease);
    errand *reader = errand_start(read_a_2, data);
    REQUIRE(errand_is_waiting(reader));
    hold_release(h);
    errand_finish(releasing);
    errand_finish(reader);
    vramp_stream_close(next);
}

static void a_release_covers_work_queued_after_its_wrapper_was_closed(void **state)
{
    (void)state;
    open_with_data(MIB, (vramp_managed_options){0});
    vramp_stream *wrapper;
    vramp_lease lease = 0;
    void *pointer = NULL;
    OK(vramp_stream_wrap(f.device, vramp_stream_handle(f.a), 0, &wrapper));
    OK(try_acquire(range_of(data, MIB, WRITE), wrapper, &lease, &pointer));
    vramp_stream_close(wrapper);
    hold *h = hold_stream(f.a);
    fill_on(pointer, MIB, 2, f.a);
    hold_until_host_waits(h);
    release(lease);
    REQUIRE(host_has(data, MIB, 2));
    hold_release(h);
}

static void free_data(void *unused)
{
    (void)unused;
    OK(vramp_managed_free(rig.managed, data));
}

static void a_free_waits_for_the_kernels_that_use_the_buffer(void **state)
{
    (void)state;
    open_with_data(PAGE, (vramp_managed_options){.pinned_limit_bytes = 1});
    hold *h = hold_stream(f.a);
    device_reads(data, PAGE, 1, f.a);
    errand *freeing = errand_start(free_data, NULL);
    REQUIRE(errand_is_waiting(freeing) && spy.chunks == 1);
    hold_release(h);
    errand_finish(freeing);
    REQUIRE(spy.chunks == 0);
}

int main(void)
{
    fixture_require_device();
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(m1_the_host_waits_for_a_kernel_that_writes_its_page),
        MANAGED_TEST(m1_the_host_reads_beside_a_reading_kernel_but_waits_to_write),
        MANAGED_TEST(m1_the_host_waits_for_no_other_kernel),
        MANAGED_TEST(m1_the_host_waits_for_a_release),
        MANAGED_TEST(m1_a_lease_left_for_good_ends_the_wait_with_its_name),
        MANAGED_TEST(m1_the_wait_for_queued_work_has_its_own_bound),
        MANAGED_TEST(streams_are_ordered_on_the_device),
        MANAGED_TEST(streams_that_do_not_conflict_do_not_wait),
        MANAGED_TEST(a_device_waits_for_a_host_lease_that_writes),
        MANAGED_TEST(the_per_thread_handle_is_a_stream_for_each_thread),
        MANAGED_TEST(ranges_in_opposite_orders_do_not_deadlock),
        MANAGED_TEST(later_launches_do_not_starve_the_host),
        MANAGED_TEST(overlapping_leases_starve_nobody),
        MANAGED_TEST(giving_way_ends_if_the_release_depends_on_it),
        MANAGED_TEST(a_lease_can_be_released_after_its_stream_is_closed),
        MANAGED_TEST(a_release_covers_work_queued_after_its_wrapper_was_closed),
        MANAGED_TEST(a_free_waits_for_the_kernels_that_use_the_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
