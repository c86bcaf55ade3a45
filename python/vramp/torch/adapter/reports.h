// The pool's state in the forms that torch.cuda.memory_stats and memory_snapshot want.
#ifndef VRAMP_TORCH_REPORTS_H
#define VRAMP_TORCH_REPORTS_H

#include "gpu.h"

namespace vramp_torch
{

namespace caching = c10::cuda::CUDACachingAllocator;

constexpr auto aggregate = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

// The pool keeps no running totals of these, nor shares by size.
inline void report(StatArray &stats, size_t now, size_t peak)
{
    stats[aggregate].current = static_cast<int64_t>(now);
    stats[aggregate].peak = static_cast<int64_t>(std::max(now, peak));
}

inline StatArray plus(StatArray stats, size_t more)
{
    report(stats, stats[aggregate].current + more, stats[aggregate].peak);
    return stats;
}

inline caching::DeviceStats device_stats(const Gpu &gpu, const Ledger::Counts &counts)
{
    vramp_pool_stats pool = gpu.stats();
    caching::DeviceStats stats;
    stats.allocation = counts.blocks.stats();
    stats.allocated_bytes = counts.bytes.stats();
    stats.requested_bytes = counts.requested.stats();
    stats.active = plus(stats.allocation, gpu.deferred.blocks());
    stats.active_bytes = plus(stats.allocated_bytes, gpu.deferred.bytes());
    report(stats.reserved_bytes, pool.held_bytes, pool.peak_held_bytes);
    report(stats.segment, pool.chunks, 0);
    size_t quarantined = std::min(pool.quarantined_bytes, pool.stranded_bytes);
    report(stats.inactive_split_bytes, pool.stranded_bytes - quarantined, 0);
    stats.num_ooms = gpu.failures;
    stats.max_split_size = -1;
    return stats;
}

// A block may span chunks and share them, so each is reported as a segment of its own.
inline caching::SegmentInfo segment_of(void *address, const Record &record, PoolId id)
{
    caching::BlockInfo block;
    block.size = rounded(record.bytes);
    block.requested_size = record.bytes;
    block.allocated = block.active = true;
    caching::SegmentInfo segment;
    segment.device = record.stream->device;
    segment.address = reinterpret_cast<size_t>(address);
    segment.total_size = segment.allocated_size = segment.active_size = block.size;
    segment.requested_size = record.bytes;
    segment.stream = record.stream->handle;
    segment.is_large = record.bytes > largest_small;
    segment.owner_private_pool_id = id;
    segment.blocks = {block};
    return segment;
}

} // namespace vramp_torch
#endif
