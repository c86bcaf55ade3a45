/* A handle does not identify a stream: CUDA recycles handles (P8), and one handle stands for each
 * thread's own stream (P17).
 *
 * The large block is all that the pool may hold, so the next request must get the same bytes. The
 * small one goes through the thread caches.
 */
#include "support/busy_block.cuh"

#include <cstdio>

namespace
{

constexpr size_t limit = 16 * MiB;

/* Destroys the stream while it is busy, and makes another. The wrapper must be closed, or bare. */
void recycle(const Device &device, Stream &stream, unsigned wrap_flags)
{
    cudaStream_t old_handle = stream.handle;
    stream.handle = nullptr;
    CHECK_CUDA(cudaStreamDestroy(old_handle));
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream.handle, cudaStreamNonBlocking));
    if (stream.handle != old_handle) {
        puts("note: the driver did not reuse the handle");
        vramp_stream_close(stream.get);
        stream.get = nullptr;
    }
    if (stream.get == nullptr)
        CHECK_VRAMP(vramp_stream_wrap(device.get, stream.handle, wrap_flags, &stream.get));
}

void p8_bare_handle_comes_back_as_another_stream(size_t bytes)
{
    const Device device;
    const Pool pool(device, limit);
    Stream stream(device, cudaStreamNonBlocking, VRAMP_STREAM_BARE);
    BusyBlock busy(pool, bytes, stream);
    pool.free(busy.block, stream);
    recycle(device, stream, VRAMP_STREAM_BARE);
    busy.overwrite_from(stream);
    busy.verify();
}

void p8_declared_bare_stream_is_gone_at_the_free(size_t bytes)
{
    const Device device;
    const Pool pool(device, limit);
    Stream stream(device, cudaStreamNonBlocking, VRAMP_STREAM_BARE);
    BusyBlock busy(pool, bytes, stream);
    CHECK_VRAMP(vramp_pool_use(pool.get, busy.block.address, stream.get));
    recycle(device, stream, VRAMP_STREAM_BARE);
    pool.free(busy.block);
    busy.overwrite_from(stream);
    busy.verify();
}

void p8_wrapper_is_closed_and_its_handle_comes_back(size_t bytes)
{
    const Device device;
    const Pool pool(device, limit);
    Stream stream(device);
    BusyBlock busy(pool, bytes, stream);
    pool.free(busy.block, stream);
    vramp_stream_close(stream.get);
    stream.get = nullptr;
    recycle(device, stream, 0);
    busy.overwrite_from(stream);
    busy.verify();
}

void p17_two_threads_share_the_per_thread_handle(size_t bytes)
{
    const Device device;
    const Pool pool(device, limit);
    const Stream per_thread(device, cudaStreamPerThread);
    BusyBlock busy(pool, bytes, per_thread);
    pool.free(busy.block, per_thread);
    on_new_thread([&] {
        busy.overwrite_from(per_thread);
        busy.verify();
    });
}

} // namespace

int main(int argc, char **argv)
{
    std::vector<Test> tests;
    const auto add = [&](const std::string &name, void (*body)(size_t)) {
        tests.push_back({name + "_large", [=] { body(limit); }});
        tests.push_back({name + "_small", [=] { body(512); }});
    };
#define ADD(function) add(#function, function)
    ADD(p8_bare_handle_comes_back_as_another_stream);
    ADD(p8_declared_bare_stream_is_gone_at_the_free);
    ADD(p8_wrapper_is_closed_and_its_handle_comes_back);
    ADD(p17_two_threads_share_the_per_thread_handle);
    return run_tests_on_gpu("stream_order", tests, argc, argv);
}
