/* Choosing and describing a device, and the checks on the public stream calls. */
#include "base/ram.h"
#include "support/fixture.h"

#include <stdlib.h>

static vramp_status open_named(const char *name, vramp_device **out)
{
    vramp_device_options options = {.struct_size = sizeof options, .name = name, .host_bytes = GIB};
    return vramp_device_open(&options, out);
}

static vramp_device_info describe_and_close(vramp_device *device)
{
    vramp_device_info info = {.struct_size = sizeof info};
    OK(vramp_device_query(device, &info));
    vramp_device_close(device);
    return info;
}

static void cuda_never_falls_back_to_host(void **state)
{
    (void)state;
    int count = -1;
    vramp_device *device;
    unsetenv("VRAMP_DEVICE");
    OK(vramp_device_count(&count));
    vramp_status status = open_named(count ? "cuda:999" : "cuda", &device);
    REQUIRE((status == VRAMP_ERROR_NO_DRIVER || status == VRAMP_ERROR_NO_DEVICE) && !device);
    OK(vramp_device_open(NULL, &device));
    REQUIRE(describe_and_close(device).backend ==
            (count ? VRAMP_BACKEND_CUDA : VRAMP_BACKEND_HOST));
}

static void bad_names_are_refused(void **state)
{
    (void)state;
    static const char *const names[] = {
        "", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"};
    vramp_device *device;
    for (size_t i = 0; i < VR_COUNT(names); i++) {
        EXPECT(VRAMP_ERROR_ARGUMENT, open_named(names[i], &device));
        SAYS("host, cuda or cuda:N");
    }
}

static void the_environment_chooses_and_is_named_when_wrong(void **state)
{
    (void)state;
    vramp_device *device;
    setenv("VRAMP_DEVICE", "HOST", 1);
    setenv("VRAMP_LIMIT", "25%", 1);
    OK(open_named(NULL, &device));
    vramp_device_info info = describe_and_close(device);
    assert_string_equal(info.name, "host");
    assert_int_equal(info.limit_bytes, 256 * MIB);

    static const char *const limits[] = {"lots", "0", "1k"};
    for (size_t i = 0; i < VR_COUNT(limits); i++) {
        setenv("VRAMP_LIMIT", limits[i], 1);
        EXPECT(VRAMP_ERROR_ARGUMENT, open_named(NULL, &device));
        SAYS("VRAMP_LIMIT");
    }
    setenv("VRAMP_LIMIT", "", 1);
    setenv("VRAMP_DEVICE", "tpu", 1);
    EXPECT(VRAMP_ERROR_ARGUMENT, open_named(NULL, &device));
    SAYS("VRAMP_DEVICE");
    OK(open_named("host", &device));
    assert_int_equal(describe_and_close(device).limit_bytes, GIB - 64 * MIB);
    unsetenv("VRAMP_DEVICE");
}

static void the_host_device_is_half_the_ram_by_default(void **state)
{
    (void)state;
    vramp_device *device;
    OK(vramp_device_open(&(vramp_device_options){sizeof(vramp_device_options), "host", 0, 0},
                         &device));
    size_t total = describe_and_close(device).total_bytes, ram = vr_ram_available("");
    assert_in_range(total, ram / 4, ram * 3 / 4);
}

static void others_memory_is_told_from_ours(void **state)
{
    (void)state;
    uintptr_t foreign;
    vramp_device_info info = {.struct_size = sizeof info};
    open_pool(0, 0);
    alloc_on(6 * MIB, NULL);
    OK(VR_DRIVER(&spy.inner, plain_alloc, 10 * MIB, &foreign));
    OK(vramp_device_query(f.device, &info));
    REQUIRE(info.held_bytes == 6 * MIB && info.others_bytes == 10 * MIB);
    REQUIRE(info.free_bytes == info.total_bytes - 16 * MIB);
    OK(VR_DRIVER(&spy.inner, plain_free, foreign));
}

static void a_device_outlives_its_handle_while_in_use(void **state)
{
    (void)state;
    vramp_device *other;
    vramp_stream *stream;
    vramp_pool *pool;
    void *block;
    OK(open_named("host", &other));
    OK(vramp_stream_create(other, &stream));
    OK(vramp_pool_create(other, NULL, &pool));
    vramp_device_close(other);
    OK(vramp_pool_alloc_async(pool, 100, stream, &block));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_free_async(pool, block, f.a));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_pool_alloc_async(pool, 100, f.a, &block));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_stream_wait(stream, f.a));
    SAYS("different devices");
    OK(vramp_pool_destroy(pool));
    OK(vramp_stream_synchronize(stream));
    vramp_stream_close(stream);
}

static void stream_calls_check_their_arguments(void **state)
{
    (void)state;
    char bytes[16];
    vramp_stream *stream;
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_stream_wrap(f.device, NULL, 64, &stream));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_stream_synchronize(NULL));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_stream_copy(f.a, NULL, bytes, 1));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_stream_copy_2d(f.a, bytes, 2, bytes + 8, 4, 4, 1));
    EXPECT(VRAMP_ERROR_ARGUMENT,
           vramp_stream_copy_2d(f.a, bytes, 4, bytes + 8, 4, 4, SIZE_MAX / 2));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_stream_fill(f.a, (char *)f.differs + 1, 0, 4));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_stream_call(f.a, NULL, NULL));
    OK(vramp_stream_copy(f.a, NULL, NULL, 0));
    assert_int_equal(spy.bytes_copied, 0);
}

static void closed_streams_give_their_slots_back(void **state)
{
    (void)state;
    for (int i = 0; i < 20000; i++) {
        vramp_stream *stream;
        OK(vramp_stream_create(f.device, &stream));
        vramp_stream_close(stream);
    }
    assert_int_equal(f.device->timelines.count, VR_SLOT_LEGACY + 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(cuda_never_falls_back_to_host),
        TEST(bad_names_are_refused),
        TEST(the_environment_chooses_and_is_named_when_wrong),
        TEST(the_host_device_is_half_the_ram_by_default),
        TEST(others_memory_is_told_from_ours),
        TEST(a_device_outlives_its_handle_while_in_use),
        TEST(stream_calls_check_their_arguments),
        TEST(closed_streams_give_their_slots_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
