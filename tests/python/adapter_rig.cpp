// Runs the PyTorch adapter with no GPU, for test_adapter.py. Loaded before PyTorch's libraries, it
// stands in for the CUDA runtime, with two "GPUs" on the host device. Its events pass when told to.
#include <c10/cuda/CUDACachingAllocator.h>
#include <vramp/shared.h>

#include <cstdlib>
#include <string>
#include <vector>

// PyTorch's next layer calls this when it is loaded, and no header declares it.
namespace c10::cuda::_internal
{
C10_CUDA_API void setHasPrimaryContext(bool (*ask)(DeviceIndex));
}

namespace
{

namespace caching = c10::cuda::CUDACachingAllocator;

struct Event {
    long recorded_at = 0;
};

long clock_now = 0, passed_until = 0;
thread_local int current_gpu = 0;
std::array<vramp_pool *, 2> pools;
std::shared_ptr<caching::AllocatorState> checkpoint;
std::string problem;

vramp_pool *pool_of(int gpu)
{
    vramp_device_options options{sizeof options, "host", 0, size_t{1} << 30};
    vramp_device *device = nullptr;
    vramp_pool_options as_shared{};
    as_shared.struct_size = sizeof as_shared;
    as_shared.flags = VRAMP_POOL_OVERLAP;
    as_shared.quarantine_bytes = 32 << 20;
    if (!pools.at(gpu) && vramp_device_open(&options, &device) == VRAMP_OK)
        vramp_pool_create(device, &as_shared, &pools.at(gpu));
    return pools.at(gpu);
}

template <typename Work> long guarded(Work work)
{
    try {
        problem.clear();
        return static_cast<long>(work());
    } catch (const c10::OutOfMemoryError &error) {
        problem = std::string("OutOfMemoryError: ") + error.what_without_backtrace();
    } catch (const c10::Error &error) {
        problem = error.what_without_backtrace();
    }
    return 0;
}

c10::DeviceIndex here()
{
    return static_cast<c10::DeviceIndex>(current_gpu);
}

c10::cuda::CUDAStream stream_number(size_t number)
{
    static std::array<std::vector<c10::cuda::CUDAStream>, 2> all;
    auto &streams = all.at(current_gpu);
    while (streams.size() <= number)
        streams.push_back(streams.empty() ? c10::cuda::getDefaultCUDAStream(here())
                                          : c10::cuda::getStreamFromPool(false, here()));
    return streams[number];
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// ---- The stand-ins ----

vramp_status vramp_shared_pool(const char *device, vramp_pool **out)
{
    *out = pool_of(std::string(device) == "cuda:1");
    return *out ? VRAMP_OK : VRAMP_ERROR_NO_DEVICE;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = std::getenv("RIG_ONE_GPU") ? 1 : 2;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *gpu)
{
    *gpu = current_gpu;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu)
{
    current_gpu = gpu;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int /*gpu*/)
{
    *properties = {};
    properties->totalGlobalMem = 1 << 30;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetLastError()
{
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int /*gpu*/, unsigned /*flags*/)
{
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned /*flags*/, int /*priority*/)
{
    vramp_stream *stream = nullptr;
    if (vramp_stream_create(vramp_pool_device(pool_of(current_gpu)), &stream) != VRAMP_OK)
        return cudaErrorUnknown;
    *out = static_cast<cudaStream_t>(vramp_stream_handle(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus *status)
{
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode * /*mode*/)
{
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/)
{
    *event = reinterpret_cast<cudaEvent_t>(new Event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t /*stream*/)
{
    reinterpret_cast<Event *>(event)->recorded_at = ++clock_now;
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    bool passed = reinterpret_cast<Event *>(event)->recorded_at <= passed_until;
    return passed ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    passed_until = std::max(passed_until, reinterpret_cast<Event *>(event)->recorded_at);
    return cudaSuccess;
}

// ---- What the tests call. Each takes and gives whole numbers. ----

const char *rig_problem()
{
    return problem.c_str();
}

#define STEP(name, parameters, ...)                                                                \
    long rig_##name parameters                                                                     \
    {                                                                                              \
        return guarded([&] { return __VA_ARGS__; });                                               \
    }
#define POINTER(number) (reinterpret_cast<void *>(number))
#define POOL(number) here(), c10::cuda::MempoolId_t(0, number)
#define STAT(field) caching::getDeviceStats(here()).field

STEP(start, (), c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; }),
     caching::init(c10::cuda::device_count()), 0)
STEP(is_installed, (),
     caching::name() == "vramp" && c10::GetAllocator(c10::kCUDA) == caching::get())
STEP(set_gpu, (int gpu), cudaSetDevice(gpu))
STEP(gpu, (), current_gpu)
STEP(handle, (size_t number), reinterpret_cast<long>(stream_number(number).stream()))
STEP(pool, (size_t gpu), reinterpret_cast<long>(pools.at(gpu)))
STEP(set_stream, (size_t number), c10::cuda::setCurrentCUDAStream(stream_number(number)), 0)
STEP(pass_events, (), passed_until = clock_now)
STEP(alloc, (size_t bytes), reinterpret_cast<long>(caching::get()->raw_allocate(bytes)))
STEP(free, (long block), caching::get()->raw_deallocate(POINTER(block)), 0)
STEP(record_stream, (long block, size_t number),
     caching::recordStream({POINTER(block), c10::Device(c10::kCUDA, here())},
                           stream_number(number)),
     0)
STEP(empty_cache, (), caching::emptyCache(), 0)
STEP(empty_pool, (size_t id), caching::emptyCache({0, id}), 0)
STEP(set_percent, (int percent), caching::setMemoryFraction(percent / 100.0, here()), 0)
STEP(allocated, (), STAT(allocated_bytes[0].current))
STEP(peak, (), STAT(allocated_bytes[0].peak))
STEP(active, (), STAT(active_bytes[0].current))
STEP(reserved, (), STAT(reserved_bytes[0].current))
STEP(admit, (char home), caching::enablePeerAccess(here(), home), 0)
STEP(share, (long block), caching::shareIpcHandle(POINTER(block)).offset)
STEP(begin_pool, (size_t id), caching::beginAllocateToPool(POOL(id), [](auto) { return true; }), 0)
STEP(end_pool, (size_t id), caching::endAllocateToPool(POOL(id)), 0)
STEP(release_pool, (size_t id), caching::releasePool(POOL(id)), 0)
STEP(pool_has_only, (size_t id, long block),
     caching::checkPoolLiveAllocations(POOL(id), {POINTER(block)}))
STEP(save, (size_t id), checkpoint = caching::getCheckpointState(POOL(id)), 0)

// Returns how many blocks that freed. The restored ones are the caller's to free.
long rig_restore()
{
    return guarded([] {
        caching::CheckpointDelta delta = caching::setCheckpointPoolState(here(), checkpoint);
        for (c10::DataPtr &block : delta.dataptrs_allocd)
            block.release_context();
        return delta.ptrs_freed.size();
    });
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
