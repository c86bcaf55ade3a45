// PyTorch's live blocks, and its exact statistics. PyTorch frees by address alone, so this is where
// a free learns the device and the stream.
#ifndef VRAMP_TORCH_LEDGER_H
#define VRAMP_TORCH_LEDGER_H

#include "streams.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/flat_hash_map.h>

#include <chrono>
#include <limits>
#include <optional>
#include <thread>
#include <vector>

namespace vramp_torch
{

constexpr size_t most_devices = std::numeric_limits<c10::DeviceIndex>::max() + 1;

// PyTorch's own allocator counts in these, and aligns to them.
constexpr size_t grain = 512;
constexpr size_t largest_small = 1 << 20;

constexpr size_t rounded(size_t bytes)
{
    return bytes > SIZE_MAX - grain ? bytes : (bytes + grain - 1) / grain * grain;
}

struct Record {
    size_t bytes; // as requested
    const Stream *stream;
    uint32_t arena; // the serial of its private pool, or 0
    bool recorded;  // record_stream has named another stream
};

using StatArray = c10::CachingAllocator::StatArray; // of all, of small and of large blocks
using Blocks = std::vector<std::pair<void *, Record>>;

// Held for a few nanoseconds, twice a tensor. A mutex would cost twice the atomic operations.
class SpinLock
{
  public:
    void lock()
    {
        while (C10_UNLIKELY(held_.exchange(true, std::memory_order_acquire)))
            wait();
    }

    void unlock()
    {
        held_.store(false, std::memory_order_release);
    }

  private:
    // Sleeping lets a holder of lower priority run.
    C10_NOINLINE void wait() const
    {
        for (int spins = 0; held_.load(std::memory_order_relaxed); spins++)
            if (spins > 1000)
                std::this_thread::sleep_for(std::chrono::microseconds(20));
    }

    std::atomic<bool> held_{false};
};

// One quantity, over small and large blocks. Only totals and peaks are kept, to make it cheap.
class Tally
{
  public:
    void increase(bool large, size_t amount)
    {
        kinds_[large].allocated += amount;
        // New peaks are rare, and a branch is cheaper than a store.
        if (C10_UNLIKELY(kinds_[large].current() > kinds_[large].peak))
            kinds_[large].peak = kinds_[large].current();
        if (size_t now = kinds_[0].current() + kinds_[1].current(); C10_UNLIKELY(now > peak_))
            peak_ = now;
    }

    void decrease(bool large, size_t amount)
    {
        kinds_[large].freed += amount;
    }

    void reset_peaks()
    {
        peak_ = 0;
        for (Kind &kind : kinds_)
            peak_ += kind.peak = kind.current();
    }

    void reset_totals()
    {
        for (Kind &kind : kinds_) {
            kind.allocated_before = kind.allocated;
            kind.freed_before = kind.freed;
        }
    }

    StatArray stats() const
    {
        StatArray stats{};
        auto &[all, small, large] = stats;
        small = kinds_[0].stat();
        large = kinds_[1].stat();
        all = {small.current + large.current, static_cast<int64_t>(peak_),
               small.allocated + large.allocated, small.freed + large.freed};
        return stats;
    }

  private:
    struct Kind {
        size_t allocated, peak, freed, allocated_before, freed_before;

        size_t current() const
        {
            return allocated - freed;
        }

        c10::CachingAllocator::Stat stat() const
        {
            return {static_cast<int64_t>(current()), static_cast<int64_t>(peak),
                    static_cast<int64_t>(allocated - allocated_before),
                    static_cast<int64_t>(freed - freed_before)};
        }
    };

    std::array<Kind, 2> kinds_{};
    size_t peak_ = 0;
};

class Ledger
{
  public:
    struct Counts {
        Tally blocks, bytes, requested;
    };

    void add(void *address, const Record &record)
    {
        std::lock_guard guard(lock_);
        records_.emplace(address, record);
        count<&Tally::increase>(record);
    }

    std::optional<Record> remove(void *address)
    {
        std::lock_guard guard(lock_);
        auto found = records_.find(address);
        if (C10_UNLIKELY(found == records_.end()))
            return std::nullopt;
        Record record = found->second;
        records_.erase(found);
        count<&Tally::decrease>(record);
        return record;
    }

    // Notes that `user` uses the block too, unless it is the block's own stream.
    std::optional<Record> mark(void *address, const Stream &user)
    {
        std::lock_guard guard(lock_);
        auto found = records_.find(address);
        if (found == records_.end())
            return std::nullopt;
        found->second.recorded |= found->second.stream != &user;
        return found->second;
    }

    template <typename Wanted> Blocks list(Wanted wanted)
    {
        std::lock_guard guard(lock_);
        Blocks blocks;
        for (const auto &entry : records_)
            if (wanted(entry.second))
                blocks.emplace_back(entry);
        return blocks;
    }

    Counts counts(c10::DeviceIndex device)
    {
        std::lock_guard guard(lock_);
        return counts_.at(device);
    }

    void reset(c10::DeviceIndex device, void (Tally::*how)())
    {
        std::lock_guard guard(lock_);
        Counts &counts = counts_.at(device);
        for (Tally *tally : {&counts.blocks, &counts.bytes, &counts.requested})
            (tally->*how)();
    }

  private:
    template <void (Tally::*change)(bool, size_t)> void count(const Record &record)
    {
        Counts &counts = counts_[record.stream->device];
        bool large = record.bytes > largest_small;
        (counts.blocks.*change)(large, 1);
        (counts.bytes.*change)(large, rounded(record.bytes));
        (counts.requested.*change)(large, record.bytes);
    }

    SpinLock lock_;
    ska::flat_hash_map<void *, Record> records_;
    std::array<Counts, most_devices> counts_{};
};

} // namespace vramp_torch
#endif
