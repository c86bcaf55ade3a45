/* vramp needs no current context and changes none (P13), and what the caller made outlives it
 * (P22).
 */
#include "support/busy_block.cuh"
#include "support/contexts.cuh"

namespace
{

/* The stranger makes every vramp call, and kernels in the primary context use the blocks. */
void use_a_pool(const Stranger &stranger, uint64_t flags)
{
    vramp_device_options device_options = {};
    device_options.struct_size = sizeof device_options;
    device_options.name = "cuda:0";
    vramp_pool_options pool_options = {};
    pool_options.struct_size = sizeof pool_options;
    pool_options.flags = flags;
    vramp_device *device = nullptr;
    vramp_pool *pool = nullptr;
    vramp_stream *stream = nullptr;
    Block small = {nullptr, 512};
    Block large = {nullptr, 6 * MiB};

    stranger.run([&] { CHECK_VRAMP(vramp_device_open(&device_options, &device)); });
    stranger.run([&] { CHECK_VRAMP(vramp_pool_create(device, &pool_options, &pool)); });
    stranger.run([&] { CHECK_VRAMP(vramp_stream_create(device, &stream)); });
    stranger.run([&] { CHECK_VRAMP(vramp_pool_alloc(pool, small.bytes, &small.address)); });
    stranger.run(
        [&] { CHECK_VRAMP(vramp_pool_alloc_async(pool, large.bytes, stream, &large.address)); });

    write_pattern(static_cast<cudaStream_t>(vramp_stream_handle(stream)), large, 1);
    stranger.run(
        [&] { CHECK_VRAMP(vramp_stream_copy(stream, small.address, large.address, small.bytes)); });
    stranger.run([&] { CHECK_VRAMP(vramp_stream_synchronize(stream)); });
    check_pattern(small, 1);
    check_pattern(large, 1);

    stranger.run([&] { CHECK_VRAMP(vramp_pool_free(pool, small.address)); });
    stranger.run([&] { CHECK_VRAMP(vramp_pool_free_async(pool, large.address, stream)); });
    stranger.run([&] { CHECK_VRAMP(vramp_pool_trim(pool, 0)); });
    stranger.run([&] { CHECK_VRAMP(vramp_device_synchronize(device)); });
    stranger.run([&] { vramp_stream_close(stream); });
    stranger.run([&] { CHECK_VRAMP(vramp_pool_destroy(pool)); });
    stranger.run([&] { vramp_device_close(device); });
}

/* Each context has a legacy stream, under the same handle. Ours must be the one that is awaited. */
void free_on_the_legacy_stream(const Stranger &stranger)
{
    const Device device;
    const Pool pool(device, 16 * MiB);
    const Stream legacy(device, cudaStreamLegacy);
    const Stream writer(device);
    BusyBlock busy(pool, 16 * MiB, legacy);
    stranger.run([&] {
        pool.free(busy.block, legacy);
        pool.free(pool.alloc(16 * MiB, writer), writer); /* this is what adds the wait */
    });
    busy.overwrite_from(writer);
    busy.verify();
}

void p13(bool with_context)
{
    const Stranger stranger(with_context);
    use_a_pool(stranger, 0);
    use_a_pool(stranger, VRAMP_POOL_PLAIN);
    use_a_pool(stranger, VRAMP_POOL_PINNED);
    free_on_the_legacy_stream(stranger);
}

void p22_callers_context_streams_and_buffers_survive()
{
    const Driver driver;
    const Buffer buffer(4 * MiB);
    cudaStream_t handle = nullptr;
    CHECK_CUDA(cudaStreamCreate(&handle));
    write_pattern(handle, buffer.block, 1);
    const unsigned long long context_id = driver.current_id();
    const size_t free_before = device_free_bytes();

    Checker checker;
    for (int round = 0; round < 50; round++) {
        {
            const Device device;
            const Pool pool(device);
            vramp_stream *wrapper = nullptr;
            Block left_live = {nullptr, 16 * MiB};
            CHECK_VRAMP(vramp_stream_wrap(device.get, handle, 0, &wrapper));
            CHECK_VRAMP(
                vramp_pool_alloc_async(pool.get, left_live.bytes, wrapper, &left_live.address));
            write_pattern(handle, left_live, 2);
            vramp_stream_close(wrapper);
        }
        CHECK_EQUAL(driver.current_id(), context_id);
        checker.queue(handle, buffer.block, 1);
    }
    checker.verify(50);
    CHECK_CUDA(cudaStreamDestroy(handle));
    CHECK_AT_MOST(free_before, device_free_bytes() + 64 * MiB);
}

} // namespace

int main(int argc, char **argv)
{
    return run_tests_on_gpu("contexts",
                            {
                                {"p13_thread_has_no_context", [] { p13(false); }},
                                {"p13_thread_has_another_context", [] { p13(true); }},
                                TEST(p22_callers_context_streams_and_buffers_survive),
                            },
                            argc, argv);
}
