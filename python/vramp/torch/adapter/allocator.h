// PyTorch's allocator interface on vramp's shared pools.
#ifndef VRAMP_TORCH_ALLOCATOR_H
#define VRAMP_TORCH_ALLOCATOR_H

#include "reports.h"

#include <c10/core/impl/GPUTrace.h>
#include <vramp/shared.h>

namespace vramp_torch
{

// Only adapter.cpp includes this, and internal linkage makes a call 3% faster.
namespace // NOLINT(cert-dcl59-cpp,google-build-namespaces)
{

#define NO_IPC                                                                                     \
    "vramp: GPU tensors cannot be sent between processes, since CUDA's IPC does not cover the "    \
    "pool's memory. Send tensor.cpu() instead, use torch.distributed, or leave out "               \
    "vramp.torch.install() in the processes that send and receive."

// Another thread may have held any lock at the fork, and CUDA is of no use in the child.
inline bool forked = false;

inline void release(void *address);

struct Checkpoint : caching::AllocatorState {
    PoolId id;
    Blocks blocks;
    std::shared_ptr<vramp_checkpoint> places;
};

class Allocator final : public caching::CUDAAllocator
{
  public:
    std::string name() override
    {
        return "vramp";
    }

    void init(int device_count) override
    {
        device_count_ = device_count;
    }

    bool initialized() override
    {
        return device_count_ > 0;
    }

    // ---- Allocating and freeing ----

    [[gnu::flatten]] c10::DataPtr allocate(size_t bytes) override
    {
        c10::DeviceIndex index = current_device();
        void *address = nullptr;
        if (bytes) {
            Gpu &on = gpu(index);
            address = take(on, bytes, on.streams.current());
        }
        return own(address, index);
    }

    void *raw_alloc(size_t bytes) override
    {
        return allocate(bytes).release_context();
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override
    {
        if (!bytes)
            return nullptr;
        Gpu &on = gpu(current_device());
        return take(on, bytes, on.streams.of(stream));
    }

    void raw_delete(void *address) override
    {
        if (!address || forked)
            return;
        std::optional<Record> record = ledger_.remove(address);
        TORCH_CHECK(record, "invalid device pointer: ", address);
        // Asking costs a tenth of a free, so it starts with the first watched allocation.
        if (C10_UNLIKELY(ever_watched_.load(std::memory_order_relaxed) && watched()))
            tell_watchers(address, *record, false);
        gpu(record->stream->device).give(address, *record);
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return release;
    }

    using caching::CUDAAllocator::recordStream;

    void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override
    {
        if (!data || !data.device().is_cuda())
            return;
        const Stream &user = gpu(stream.device_index()).streams.of(stream);
        std::optional<Record> record = ledger_.mark(data.get(), user);
        if (record && record->stream != &user)
            gpu(record->stream->device).deferred.declare(data.get(), user);
        // Memory from DLPack may be another framework's block of this pool. If not, this fails.
        if (Gpu *home = record ? nullptr : opened(data.device().index()))
            vramp_pool_use(home->pool, data.get(), user.wrapper);
    }

    void *getBaseAllocation(void *address, size_t *size) override
    {
        vramp_block_info block{};
        block.struct_size = sizeof block;
        for (auto &slot : gpus_)
            if (Gpu *on = slot; on && vramp_pool_find(on->pool, address, &block) == VRAMP_OK)
                break;
        TORCH_CHECK(block.address, "invalid device pointer: ", address);
        if (size)
            *size = block.bytes;
        return block.address;
    }

    // ---- Limits, and giving memory back ----

    // A MemPool's destructor names its pool, and must not throw.
    void emptyCache(PoolId id) override
    {
        each_gpu([&](Gpu &on) {
            if (id == PoolId()) {
                on.settle();
                check(vramp_pool_trim(on.pool, 0));
            } else if (on.has_quarantine()) {
                vramp_pool_synchronize(on.pool);
            }
        });
    }

    template <typename Work> void each_gpu(Work work)
    {
        for (auto &slot : gpus_)
            if (Gpu *on = slot; on && !forked)
                work(*on);
    }

    // For a device that is not open yet, and stays so.
    void inherit_fraction(c10::DeviceIndex index, double fraction)
    {
        inherited_fractions_[index] = fraction;
    }

    double getMemoryFraction(c10::DeviceIndex index) override
    {
        Gpu *on = opened(index);
        return on ? on->fraction.load() : inherited_fractions_.at(index).value_or(1);
    }

    void setMemoryFraction(double fraction, c10::DeviceIndex index) override
    {
        TORCH_CHECK(fraction >= 0 && fraction <= 1, "a memory fraction is from 0 to 1");
        gpu(index).set_fraction(fraction);
    }

    // cuDNN sizes its workspace by this.
    void cacheInfo(c10::DeviceIndex index, size_t *largest) override
    {
        vramp_pool_stats stats = gpu(index).stats();
        size_t taken = stats.held_bytes - stats.spilled_bytes;
        taken -= stats.idle_bytes - stats.spilled_idle_bytes;
        *largest = stats.limit_bytes - std::min(taken, stats.limit_bytes);
    }

    // ---- Statistics ----

    caching::DeviceStats getDeviceStats(c10::DeviceIndex index) override
    {
        Gpu *on = opened(index);
        return on ? device_stats(*on, ledger_.counts(index)) : caching::DeviceStats();
    }

    void resetAccumulatedStats(c10::DeviceIndex index) override
    {
        if (Gpu *on = opened(index)) {
            ledger_.reset(index, &Tally::reset_totals);
            on->failures = 0;
        }
    }

    void resetPeakStats(c10::DeviceIndex index) override
    {
        if (Gpu *on = opened(index)) {
            ledger_.reset(index, &Tally::reset_peaks);
            check(vramp_pool_reset_peaks(on->pool));
        }
    }

#if VRAMP_TORCH_VERSION >= 211
    caching::SnapshotInfo snapshot(PoolId only, bool /*include_traces*/) override
#else
    caching::SnapshotInfo snapshot(PoolId only) override
#endif
    {
        caching::SnapshotInfo info{};
        info.device_traces.resize(device_count_);
        Blocks blocks = ledger_.list([](const Record &) { return true; });
        std::sort(blocks.begin(), blocks.end(),
                  [](const auto &a, const auto &b) { return std::less()(a.first, b.first); });
        std::map<c10::DeviceIndex, std::map<uint32_t, PoolId>> ids;
        for (const auto &[address, record] : blocks) {
            c10::DeviceIndex index = record.stream->device;
            if (!ids.count(index))
                ids[index] = gpu(index).private_pools.ids();
            PoolId id = ids[index][record.arena];
            if (only == PoolId() || only == id)
                info.segments.push_back(segment_of(address, record, id));
        }
        return info;
    }

    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override
    {
        std::lock_guard guard(mutex_);
        observers_.push_back(std::move(observer));
    }

    // ---- CUDA graphs and other private pools ----

    void beginAllocateToPool(c10::DeviceIndex index, PoolId id, Filter filter) override
    {
        Gpu &on = gpu(index);
        on.private_pools.open_route(id, std::move(filter), on.streams.current());
    }

    void endAllocateToPool(c10::DeviceIndex index, PoolId id) override
    {
        gpu(index).private_pools.close_route(id);
    }

#if VRAMP_TORCH_VERSION >= 211
    using Supplier = std::shared_ptr<CUDAAllocator>;
#else
    using Supplier = CUDAAllocator *;
#endif

    void createOrIncrefPool(c10::DeviceIndex index, PoolId id, Supplier supplier) override
    {
        TORCH_CHECK(!supplier,
                    "vramp: a MemPool cannot have an allocator of its own. Use a plain "
                    "MemPool(), or leave out vramp.torch.install(). For symmetric memory, set "
                    "TORCH_SYMMMEM_IMPLICIT_POOL=0.");
        gpu(index).private_pools.retain(id);
    }

    void releasePool(c10::DeviceIndex index, PoolId id) override
    {
        if (!forked)
            gpu(index).private_pools.release(id);
    }

    int getPoolUseCount(c10::DeviceIndex index, PoolId id) override
    {
        // A MemPool's destructor insists on being the last user.
        return forked ? 1 : gpu(index).private_pools.users(id);
    }

    bool checkPoolLiveAllocations(c10::DeviceIndex index, PoolId id,
                                  const std::unordered_set<void *> &expected) override
    {
        Blocks live = blocks_of(index, *arena_of(index, id));
        return live.size() == expected.size() &&
               std::all_of(live.begin(), live.end(),
                           [&](const auto &block) { return expected.count(block.first); });
    }

    std::shared_ptr<caching::AllocatorState> getCheckpointState(c10::DeviceIndex index,
                                                                PoolId id) override
    {
        auto arena = arena_of(index, id);
        gpu(index).settle();
        vramp_checkpoint *places = nullptr;
        check(vramp_checkpoint_create(arena->handle, &places));
        auto checkpoint = std::make_shared<Checkpoint>();
        checkpoint->places.reset(places, vramp_checkpoint_destroy);
        checkpoint->id = id;
        checkpoint->blocks = blocks_of(index, *arena);
        return checkpoint;
    }

    caching::CheckpointDelta
    setCheckpointPoolState(c10::DeviceIndex index,
                           std::shared_ptr<caching::AllocatorState> state) override
    {
        auto checkpoint = std::dynamic_pointer_cast<Checkpoint>(state);
        TORCH_CHECK(checkpoint, "vramp: that checkpoint is another allocator's");
        auto arena = arena_of(index, checkpoint->id);
        caching::CheckpointDelta delta;
        for (const auto &[address, record] : blocks_of(index, *arena)) {
            raw_delete(address);
            delta.ptrs_freed.push_back(address);
        }
        gpu(index).settle();
        check(vramp_checkpoint_restore(checkpoint->places.get(), arena->handle));
        for (auto [address, record] : checkpoint->blocks) {
            record.recorded = false;
            ledger_.add(address, record);
            delta.dataptrs_allocd.push_back(own(address, index));
        }
        return delta;
    }

    // ---- Other devices ----

    void enablePeerAccess(c10::DeviceIndex user, c10::DeviceIndex home) override
    {
        c10::cuda::CUDAGuard on(user);
        cudaError_t result = cudaDeviceEnablePeerAccess(home, 0);
        if (result == cudaErrorPeerAccessAlreadyEnabled)
            cudaGetLastError();
        else
            C10_CUDA_CHECK(result);
        check(vramp_pool_add_peer(gpu(home).pool, vramp_pool_device(gpu(user).pool)));
    }

    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            size_t bytes, cudaStream_t stream, bool peers) override
    {
        // Between devices that are not peers, only the second call can copy mapped memory.
        return peers || to_device == from_device
                   ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
                   : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
    }

    void copy_data(void *to, const void *from, size_t bytes) const override
    {
        C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
    }

    // ---- What vramp cannot do ----

    caching::ShareableHandle shareIpcHandle(void * /*address*/) override
    {
        TORCH_CHECK(false, NO_IPC);
    }

    std::shared_ptr<void> getIpcDevPtr(std::string /*handle*/) override
    {
        TORCH_CHECK(false, NO_IPC);
    }

    void recordHistory(bool enabled, caching::CreateContextFn /*recorder*/, size_t /*entries*/,
                       caching::RecordContext /*when*/, bool /*clear*/
#if VRAMP_TORCH_VERSION >= 211
                       ,
                       const std::vector<std::string> & /*skipped*/
#endif
                       ) override
    {
        TORCH_CHECK(!enabled, "vramp: PyTorch's memory history is not recorded. Use "
                              "`with vramp.trace(\"job.csv\"):` or torch.profiler instead.");
    }

#if VRAMP_TORCH_VERSION >= 211
    void setUseOnOOM(c10::DeviceIndex /*index*/, PoolId /*id*/, bool use) override
    {
#else
    void setUseOnOOM(c10::DeviceIndex /*index*/, PoolId /*id*/) override
    {
        bool use = true;
#endif
        if (use) {
            TORCH_WARN(
                "vramp: use_on_oom has no effect. Delete the MemPool to get its memory back.");
        }
    }

    bool isHistoryEnabled() override
    {
        return false;
    }

    void enable(bool caching) override
    {
        TORCH_CHECK(caching, "vramp: caching cannot be turned off. To debug without it, leave out "
                             "vramp.torch.install().");
    }

    bool isEnabled() const override
    {
        return true;
    }

    // ---- What concerns the workings of PyTorch's own allocator ----

    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker /*tracker*/) override {}

#if VRAMP_TORCH_VERSION >= 210
    void setNoSplit(c10::DeviceIndex /*index*/, PoolId /*id*/) override {}

    std::vector<caching::StreamSegmentSize>
    getExpandableSegmentSizes(c10::DeviceIndex /*index*/) override
    {
        return {};
    }
#endif

#if VRAMP_TORCH_VERSION >= 212
    void attachOomRejectionObserver(caching::OomRejectionObserver /*observer*/) override {}
#endif

  private:
    static c10::DataPtr own(void *address, c10::DeviceIndex index)
    {
        return {address, address, release, c10::Device(c10::kCUDA, index)};
    }

    c10::DeviceIndex current_device() const
    {
        c10::DeviceIndex index = 0;
        if (device_count_.load(std::memory_order_relaxed) != 1)
            C10_CUDA_CHECK(c10::cuda::GetDevice(&index));
        return index;
    }

    // NULL if PyTorch has not used the device, which then stays untouched.
    Gpu *opened(c10::DeviceIndex index) const
    {
        TORCH_CHECK(index >= 0 && (index < device_count_ || !device_count_),
                    "Invalid device argument ", static_cast<int>(index));
        return gpus_[index];
    }

    Gpu &gpu(c10::DeviceIndex index)
    {
        Gpu *known = index >= 0 ? gpus_[index].load() : nullptr;
        return C10_LIKELY(known) ? *known : open(index);
    }

    C10_NOINLINE Gpu &open(c10::DeviceIndex index)
    {
        std::lock_guard guard(mutex_);
        if (!opened(index)) {
            // Callers of the driver count on a first tensor to have made the context current.
            c10::cuda::CUDAGuard on(index);
            C10_CUDA_CHECK(cudaSetDevice(index));
            vramp_pool *pool = nullptr;
            check(vramp_shared_pool(("cuda:" + std::to_string(index)).c_str(), &pool));
            auto *made = new Gpu(index, pool);
            gpus_[index] = made;
            if (std::optional<double> fraction = inherited_fractions_[index])
                made->set_fraction(*fraction);
        }
        return *gpus_[index];
    }

    void *take(Gpu &on, size_t bytes, const Stream &stream)
    {
        TORCH_CHECK(!forked,
                    "vramp: a forked process cannot use CUDA: use the 'spawn' start method");
        Record record{bytes, &stream, 0, false};
        void *address = nullptr;
        vramp_status status = on.take(record, &address);
        if (C10_UNLIKELY(status != VRAMP_OK))
            fail(on, record, status);
        ledger_.add(address, record);
        if (C10_UNLIKELY(watched()))
            tell_watchers(address, record, true);
        return address;
    }

    // Only c10::OutOfMemoryError makes cuDNN try a smaller plan. Libraries look for these words.
    [[noreturn]] C10_NOINLINE void fail(Gpu &on, Record record, vramp_status status)
    {
        if (!vramp_status_is_out_of_memory(status))
            check(status);
        std::string cause = vramp_error_message();
        c10::DeviceIndex index = record.stream->device;
        on.failures++;
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(record.bytes), allocated(index),
                                         on.info().held_bytes, c10::Device(c10::kCUDA, index));
        std::unique_lock guard(mutex_);
        auto observers = observers_;
        guard.unlock();
        for (const auto &observer : observers)
            observer(index, rounded(record.bytes), on.stats().limit_bytes, on.info().free_bytes);
        C10_THROW_ERROR(OutOfMemoryError,
                        c10::str("CUDA out of memory. Tried to allocate ",
                                 vramp_size_format(record.bytes).text, ". vramp: ", cause));
    }

    size_t allocated(c10::DeviceIndex index)
    {
        return ledger_.counts(index).bytes.stats()[aggregate].current;
    }

    // By torch.profiler, or by PyTorch's stream sanitizer.
    static bool watched()
    {
        return c10::memoryProfilingEnabled() || c10::impl::GPUTrace::get_trace();
    }

    C10_NOINLINE void tell_watchers(void *address, Record record, bool taken)
    {
        ever_watched_ = true;
        c10::DeviceIndex index = record.stream->device;
        auto bytes = static_cast<int64_t>(rounded(record.bytes));
        c10::reportMemoryUsageToProfiler(address, taken ? bytes : -bytes, allocated(index),
                                         gpu(index).info().held_bytes,
                                         c10::Device(c10::kCUDA, index));
        const c10::impl::PyInterpreter *python = c10::impl::GPUTrace::get_trace();
        if (python && taken)
            (*python)->trace_gpu_memory_allocation(c10::kCUDA,
                                                   reinterpret_cast<uintptr_t>(address));
        else if (python)
            (*python)->trace_gpu_memory_deallocation(c10::kCUDA,
                                                     reinterpret_cast<uintptr_t>(address));
    }

    std::shared_ptr<Arena> arena_of(c10::DeviceIndex index, PoolId id)
    {
        auto arena = gpu(index).private_pools.arena(id);
        TORCH_CHECK(arena, "vramp: there is no private pool (", id.first, ", ", id.second, ")");
        return arena;
    }

    Blocks blocks_of(c10::DeviceIndex index, const Arena &arena)
    {
        return ledger_.list([&](const Record &record) {
            return record.arena == arena.serial && record.stream->device == index;
        });
    }

    std::atomic<int> device_count_{0};
    std::atomic<bool> ever_watched_{false};
    std::array<std::atomic<Gpu *>, most_devices> gpus_{};
    std::array<std::optional<double>, most_devices> inherited_fractions_{};
    Ledger ledger_;
    std::mutex mutex_;
    std::vector<caching::OutOfMemoryObserver> observers_;
};

// Never destroyed: static destructors free tensors.
inline Allocator *installed = nullptr;

[[gnu::flatten]] inline void release(void *address)
{
    installed->raw_delete(address);
}

} // namespace
} // namespace vramp_torch
#endif
