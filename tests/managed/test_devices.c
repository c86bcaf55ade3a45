/* Ranges that move between devices. On a GPU these are two handles of the one card, which share
 * addresses as two cards do. */
#include "managed/rig.h"

static char *data;

static void open_two(const char *second, uint64_t flags)
{
    add_device(second);
    open_managed(0, (vramp_managed_options){.flags = flags});
    data = new_buffer(8 * MIB);
}

static void pass_data_on(void)
{
    device_writes(data, 7 * MIB, 1, f.a);
    device_reads(data, 7 * MIB, 1, rig.streams[1]);
    REQUIRE(where(data, 8 * MIB).devices == 2 && f.device->memory.used == 0);
    REQUIRE(rig.devices[1]->memory.used == 8 * MIB);
}

static void a_range_moves_directly_between_peers(void **state)
{
    (void)state;
    open_two(NULL, 0);
    pass_data_on();
    vramp_managed_stats now = counters();
    REQUIRE(now.bytes_between_devices == 7 * MIB && now.bytes_to_host + now.bytes_to_device == 0);
    REQUIRE(now.ram_bytes == 0 && host_has(data, 7 * MIB, 1));

    vramp_lease lease = 0;
    void *pointer = NULL;
    OK(try_acquire(range_of(data, 4, READ), rig.streams[1], &lease, &pointer));
    REQUIRE((pointer == data) == fixture_on_gpu());
}

static void without_peer_access_it_goes_through_the_host(void **state)
{
    (void)state;
    open_two(NULL, VRAMP_MANAGED_NO_PEER);
    pass_data_on();
    vramp_managed_stats now = counters();
    REQUIRE(now.bytes_between_devices == 0 && now.bytes_to_host == 7 * MIB);
    REQUIRE(now.bytes_to_device == 7 * MIB);
    /* The host's copy is current now, so the way back is one copy. */
    device_reads(data, 7 * MIB, 1, f.a);
    REQUIRE(counters().bytes_to_host == 7 * MIB && where(data, 8 * MIB).devices == 1);
}

static void a_gpu_and_a_host_device_share_a_buffer(void **state)
{
    (void)state;
    open_two("host", 0);
    pass_data_on();
    device_writes(data, MIB, 2, rig.streams[1]);
    device_reads(data, MIB, 2, f.a);
    REQUIRE((counters().bytes_between_devices == 0) == fixture_on_gpu());
}

static void two_devices_work_on_their_halves_at_once(void **state)
{
    (void)state;
    open_two(NULL, 0);
    device_writes(data, 8 * MIB, 1, f.a);
    OK(vramp_stream_synchronize(f.a));
    vramp_lease lease = acquire(data, 4 * MIB, WRITE, f.a);
    device_writes(data + 4 * MIB, 3 * MIB, 2, rig.streams[1]);
    release(lease);
    REQUIRE(where(data, 8 * MIB).devices == 3);
    release(acquire(data, 8 * MIB, READ, NULL));
    REQUIRE(host_has(data, 4 * MIB, 1) && host_has(data + 4 * MIB, 3 * MIB, 2));
    REQUIRE(host_has(data + 7 * MIB, MIB, 1));
}

static void read_on_the_second(void *address)
{
    device_reads(address, 4, 0, rig.streams[1]);
}

static void a_unit_leaves_a_device_only_after_its_kernels(void **state)
{
    (void)state;
    open_two(NULL, 0);
    hold *h = hold_stream(f.a);
    device_writes(data, PAGE, 1, f.a);
    errand *other = errand_start(read_on_the_second, data + MIB);
    REQUIRE(errand_is_waiting(other));
    hold_release(h);
    errand_finish(other);
    REQUIRE(where(data, PAGE).devices == 2 && host_has(data, PAGE, 1));
}

static void halves_that_share_a_chunk_say_so(void **state)
{
    (void)state;
    add_device(NULL);
    open_managed(0, (vramp_managed_options){.lease_seconds = 0.01});
    data = new_buffer(10 * MIB);
    vramp_lease lease = acquire(data, 5 * MIB, READ, f.a);
    EXPECT(VRAMP_ERROR_TIMEOUT,
           try_acquire(range_of(data + 5 * MIB, 5 * MIB, READ), rig.streams[1], &lease, NULL));
    SAYS("(devices[0]); what is wanted at offset 5242880 shares a chunk");
}

static void a_device_that_was_not_named_is_refused(void **state)
{
    (void)state;
    add_device(NULL);
    rig.count = 1;
    open_managed(0, (vramp_managed_options){0});
    rig.count = 2;
    vramp_lease lease = 0;
    data = new_buffer(MIB);
    EXPECT(VRAMP_ERROR_ARGUMENT,
           try_acquire(range_of(data, 4, READ), rig.streams[1], &lease, NULL));
    SAYS("not among the devices");
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_managed_prefetch(rig.managed, data, 4, rig.devices[1]));
}

int main(void)
{
    fixture_require_device();
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(a_range_moves_directly_between_peers),
        MANAGED_TEST(without_peer_access_it_goes_through_the_host),
        MANAGED_TEST(a_gpu_and_a_host_device_share_a_buffer),
        MANAGED_TEST(two_devices_work_on_their_halves_at_once),
        MANAGED_TEST(a_unit_leaves_a_device_only_after_its_kernels),
        MANAGED_TEST(halves_that_share_a_chunk_say_so),
        MANAGED_TEST(a_device_that_was_not_named_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
