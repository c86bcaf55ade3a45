// PyTorch's streams as the pool knows them. Each is wrapped once, and for good.
#ifndef VRAMP_TORCH_STREAMS_H
#define VRAMP_TORCH_STREAMS_H

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <vramp/pool.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>

namespace vramp_torch
{

inline void check(vramp_status status)
{
    TORCH_CHECK(status == VRAMP_OK, "vramp: ", vramp_error_message());
}

struct Stream {
    cudaStream_t handle;
    vramp_stream *wrapper;
    c10::DeviceIndex device;
    bool external; // its owner may have destroyed it, unless it is current

    // Also if the capture has failed, but has not been ended.
    bool capturing() const
    {
        auto status = cudaStreamCaptureStatusNone;
        if (handle && cudaStreamIsCapturing(handle, &status) != cudaSuccess)
            cudaGetLastError();
        return status != cudaStreamCaptureStatusNone;
    }
};

// Those of one device.
class Streams
{
  public:
    Streams(c10::DeviceIndex index, vramp_device *device) : index_(index), device_(device) {}

    const Stream &of(c10::cuda::CUDAStream stream)
    {
        auto id = static_cast<size_t>(stream.id());
        const Stream *known = id < by_id_.size() ? by_id_[id].load() : nullptr;
        return C10_LIKELY(known) ? *known : learn(stream);
    }

    const Stream &of(cudaStream_t handle)
    {
        const Stream &now = current();
        return now.handle == handle ? now : wrap(handle, handle != nullptr);
    }

    const Stream &current()
    {
        return of(c10::cuda::getCurrentCUDAStream(index_));
    }

  private:
    C10_NOINLINE const Stream &learn(c10::cuda::CUDAStream stream)
    {
        auto id = static_cast<size_t>(stream.id());
        cudaStream_t handle = stream.stream();
        // An external stream's id is its handle. PyTorch never destroys its own.
        const Stream &wrapped = wrap(handle, handle && reinterpret_cast<size_t>(handle) == id);
        if (id < by_id_.size())
            by_id_[id] = &wrapped;
        return wrapped;
    }

    const Stream &wrap(cudaStream_t handle, bool external)
    {
        std::lock_guard guard(mutex_);
        for (bool kind : {false, external})
            if (auto found = all_.find({handle, kind}); found != all_.end())
                return found->second;
        vramp_stream *wrapper = nullptr;
        check(vramp_stream_wrap(device_, handle, external ? VRAMP_STREAM_BARE : 0, &wrapper));
        return all_[{handle, external}] = {handle, wrapper, index_, external};
    }

    c10::DeviceIndex index_;
    vramp_device *device_;
    std::array<std::atomic<const Stream *>, 1024> by_id_{};
    std::mutex mutex_;
    std::map<std::pair<cudaStream_t, bool>, Stream> all_;
};

} // namespace vramp_torch
#endif
