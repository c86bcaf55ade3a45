/* vramp needs no current context and changes none (P13), and what the caller made outlives it
 * (P22).
 */
#include "support/busy_block.cuh"

#include <cudaTypedefs.h>

namespace
{

/* Through the runtime, so that the program starts, and skips, on a machine with no driver. */
template <typename Function> Function driver_function(const char *name)
{
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    CHECK_CUDA(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
    CHECK_CUDA(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
    CHECK(function != nullptr);
    return reinterpret_cast<Function>(function);
}

/* Make it on the main thread: any call of the runtime gives a thread a current context. */
struct Driver {
    CUcontext current() const
    {
        CUcontext context = nullptr;
        CHECK_EQUAL(get_current(&context), CUDA_SUCCESS);
        return context;
    }

    /* Unlike its handle, this changes if the context is destroyed and made again. */
    unsigned long long current_id() const
    {
        unsigned long long id = 0;
        CHECK_EQUAL(get_id(current(), &id), CUDA_SUCCESS);
        return id;
    }

    PFN_cuDeviceGet_v2000 get_device = driver_function<decltype(get_device)>("cuDeviceGet");
    PFN_cuCtxCreate_v11040 create = driver_function<decltype(create)>("cuCtxCreate");
    PFN_cuCtxDestroy_v4000 destroy = driver_function<decltype(destroy)>("cuCtxDestroy");
    PFN_cuCtxPushCurrent_v4000 push = driver_function<decltype(push)>("cuCtxPushCurrent");
    PFN_cuCtxPopCurrent_v4000 pop = driver_function<decltype(pop)>("cuCtxPopCurrent");
    PFN_cuCtxGetCurrent_v4000 get_current =
        driver_function<decltype(get_current)>("cuCtxGetCurrent");
    PFN_cuCtxGetId_v12000 get_id = driver_function<decltype(get_id)>("cuCtxGetId");
};

/* Runs steps on new threads, whose current context is none, or a second one on the same GPU. */
class Stranger : Uncopyable
{
  public:
    explicit Stranger(bool with_context)
    {
        if (!with_context)
            return;
        CUdevice device = 0;
        CUcontext popped = nullptr;
        CHECK_EQUAL(driver_.get_device(&device, 0), CUDA_SUCCESS);
        CHECK_EQUAL(driver_.create(&context_, nullptr, 0, 0, device), CUDA_SUCCESS);
        CHECK_EQUAL(driver_.pop(&popped), CUDA_SUCCESS);
    }

    ~Stranger()
    {
        if (context_ != nullptr)
            driver_.destroy(context_);
    }

    void run(const std::function<void()> &step, Place place = here()) const
    {
        on_new_thread([&] {
            CUcontext popped = nullptr;
            if (context_ != nullptr)
                CHECK_EQUAL(driver_.push(context_), CUDA_SUCCESS);
            CHECK(driver_.current() == context_);
            step();
            if (driver_.current() != context_)
                fail_test("the current context has changed", place);
            if (context_ != nullptr)
                CHECK_EQUAL(driver_.pop(&popped), CUDA_SUCCESS);
            if (driver_.current() != nullptr)
                fail_test("a context was left on the thread's stack", place);
        });
    }

  private:
    Driver driver_;
    CUcontext context_ = nullptr;
};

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
