// Takes over from PyTorch's allocator, and is what Python calls. toolchain.py compiles this against
// the user's PyTorch, whose version it gives as VRAMP_TORCH_VERSION: 211 for 2.11.
#include "allocator.h"

#include <pthread.h>

namespace vramp_torch
{
namespace
{

// Starting CUDA, as set_device does, is no obstacle. Another allocator's blocks are.
bool has_allocated(caching::CUDAAllocator &other)
{
    if (!other.initialized())
        return false;
    TORCH_CHECK(other.name() == "native",
                "vramp.torch.install() was called too late: CUDA has started with the allocator \"",
                other.name(),
                "\". Call it at the top of the program, or "
                "take the backend out of PYTORCH_CUDA_ALLOC_CONF.");
    for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); index++) {
        caching::DeviceStats stats = other.getDeviceStats(index);
        if (stats.allocation[aggregate].allocated || stats.reserved_bytes[aggregate].peak)
            return true;
    }
    return false;
}

double fraction_of(caching::CUDAAllocator &other, c10::DeviceIndex index)
{
#if VRAMP_TORCH_VERSION < 210
    // These versions make the device current to answer. One with a fraction has a context already.
    if (!c10::cuda::hasPrimaryContext(index))
        return 1;
    c10::cuda::CUDAGuard on(index);
#endif
    return other.getMemoryFraction(index);
}

void install()
{
    caching::CUDAAllocator &before = *caching::get();
    TORCH_CHECK(!has_allocated(before),
                "vramp.torch.install() was called too late: PyTorch has used its own GPU allocator "
                "already. Call it at the top of the program, before the first GPU tensor. In a "
                "notebook, restart the kernel first.");
    auto allocator = std::make_unique<Allocator>();
    if (before.initialized()) {
        allocator->init(c10::cuda::device_count());
        for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); index++)
            if (double fraction = fraction_of(before, index); fraction < 1)
                allocator->inherit_fraction(index, fraction);
    }
    installed = allocator.release();
    pthread_atfork(nullptr, nullptr, [] { forked = installed->initialized(); });
    caching::allocator.store(installed);
    c10::SetAllocator(c10::kCUDA, installed, UINT8_MAX); // a lower priority is silently ignored
}

// No exception may reach ctypes. Returns NULL, or what went wrong.
template <typename Work> const char *guarded(Work work) noexcept
{
    thread_local std::string message;
    try {
        work();
        return nullptr;
    } catch (const c10::Error &error) {
        message = error.what_without_backtrace();
    } catch (const std::exception &error) {
        message = error.what();
    }
    return message.c_str();
}

} // namespace
} // namespace vramp_torch

extern "C" C10_EXPORT const char *vramp_torch_install()
{
    return vramp_torch::guarded([] {
        if (!vramp_torch::installed)
            vramp_torch::install();
    });
}

extern "C" C10_EXPORT const char *vramp_torch_settle(int wait)
{
    using vramp_torch::Gpu;
    return vramp_torch::guarded([wait] {
        vramp_torch::installed->each_gpu([wait](Gpu &on) { wait ? on.settle() : on.collect(); });
    });
}
