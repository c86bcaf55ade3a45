// Freed blocks that record_stream has tied to other streams. They go back to the pool only when
// those streams have got there, as with PyTorch's own allocator. The pool would instead make the
// next user wait, which ends the overlap of copies, and can deadlock behind a receive that was
// posted early.
#ifndef VRAMP_TORCH_DEFERRED_H
#define VRAMP_TORCH_DEFERRED_H

#include "ledger.h"

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <unordered_map>

namespace vramp_torch
{

class Deferred
{
  public:
    using Users = std::vector<const Stream *>;

    void declare(void *address, const Stream &user)
    {
        std::lock_guard guard(mutex_);
        Users &users = users_[address];
        if (std::find(users.begin(), users.end(), &user) == users.end())
            users.push_back(&user);
    }

    Users take_users(void *address)
    {
        std::lock_guard guard(mutex_);
        auto node = users_.extract(address);
        return node ? std::move(node.mapped()) : Users();
    }

    // If this throws, the block is never reused.
    void hold(void *address, const Record &record, const Users &users)
    {
        auto block = std::make_shared<Held>(Held{address, record, users.size()});
        std::lock_guard guard(mutex_);
        for (const Stream *user : users)
            queues_[user].push_back({record_event(*user), block});
        blocks_++;
        bytes_ += rounded(record.bytes);
    }

    size_t blocks() const
    {
        return blocks_.load(std::memory_order_relaxed);
    }

    size_t bytes() const
    {
        return bytes_.load(std::memory_order_relaxed);
    }

    // The blocks whose streams have got there. With `wait`, all.
    Blocks collect(bool wait)
    {
        // Another device may be capturing.
        c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
        if (wait)
            for (cudaEvent_t event : last_events())
                C10_CUDA_CHECK(cudaEventSynchronize(event));
        Blocks done;
        std::lock_guard guard(mutex_);
        for (auto entry = queues_.begin(); entry != queues_.end();) {
            auto &[user, queue] = *entry;
            for (; !queue.empty() && passed(queue.front().event); queue.pop_front()) {
                spare_[user->device].push_back(queue.front().event);
                leave(*queue.front().block, done);
            }
            entry = queue.empty() ? queues_.erase(entry) : std::next(entry);
        }
        return done;
    }

  private:
    struct Held {
        void *address;
        Record record;
        size_t users;
    };

    struct Wait {
        cudaEvent_t event;
        std::shared_ptr<Held> block;
    };

    cudaEvent_t record_event(const Stream &stream)
    {
        c10::cuda::CUDAGuard on(stream.device);
        std::vector<cudaEvent_t> &spare = spare_[stream.device];
        cudaEvent_t event = nullptr;
        if (spare.empty()) {
            C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        } else {
            event = spare.back();
            spare.pop_back();
        }
        C10_CUDA_CHECK(cudaEventRecord(event, stream.handle));
        return event;
    }

    static bool passed(cudaEvent_t event)
    {
        cudaError_t result = cudaEventQuery(event);
        if (result == cudaErrorNotReady)
            cudaGetLastError();
        else
            C10_CUDA_CHECK(result);
        return result == cudaSuccess;
    }

    void leave(Held &block, Blocks &done)
    {
        if (--block.users)
            return;
        done.emplace_back(block.address, block.record);
        blocks_--;
        bytes_ -= rounded(block.record.bytes);
    }

    // Events are never destroyed, so they can be waited for without the lock.
    std::vector<cudaEvent_t> last_events()
    {
        std::lock_guard guard(mutex_);
        std::vector<cudaEvent_t> events;
        for (const auto &[user, queue] : queues_)
            if (!queue.empty())
                events.push_back(queue.back().event);
        return events;
    }

    std::atomic<size_t> blocks_{0}, bytes_{0};
    std::mutex mutex_;
    std::unordered_map<void *, Users> users_; // of live blocks
    std::map<const Stream *, std::deque<Wait>> queues_;
    std::map<c10::DeviceIndex, std::vector<cudaEvent_t>> spare_;
};

} // namespace vramp_torch
#endif
