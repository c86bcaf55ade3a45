// PyTorch's private pools, each a graph arena, and the *routes* that send allocations to them.
//
// PyTorch opens a route in the same way for a capture, for the warm-up of torch.compile and for a
// MemPool. A capture's is known by its filter, which refuses the current stream: that is not yet
// being captured. A failed capture may never close its route, so that is noticed here.
#ifndef VRAMP_TORCH_PRIVATE_POOLS_H
#define VRAMP_TORCH_PRIVATE_POOLS_H

#include "streams.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace vramp_torch
{

using PoolId = c10::cuda::MempoolId_t;
using Filter = std::function<bool(cudaStream_t)>;

struct Arena {
    Arena(vramp_pool *pool, uint32_t number) : serial(number)
    {
        check(vramp_graph_arena_create(pool, &handle));
    }

    Arena(const Arena &) = delete;
    Arena &operator=(const Arena &) = delete;

    ~Arena()
    {
        vramp_graph_arena_destroy(handle);
    }

    uint32_t serial;
    vramp_graph_arena *handle = nullptr;
};

// Those of one device.
class PrivatePools
{
  public:
    explicit PrivatePools(vramp_pool *pool) : pool_(pool) {}

    // Whether allocations must ask `route`.
    bool routing() const
    {
        return routing_.load();
    }

    bool capturing() const
    {
        return capturing_.load();
    }

    void retain(PoolId id)
    {
        std::lock_guard guard(mutex_);
        find_or_create(id).users++;
    }

    void release(PoolId id)
    {
        std::lock_guard guard(mutex_);
        auto found = pools_.find(id);
        if (found == pools_.end() || --found->second.users > 0)
            return;
        end_capture(found->second);
        erase_route(id);
        pools_.erase(found);
        publish();
    }

    int users(PoolId id)
    {
        std::lock_guard guard(mutex_);
        auto found = pools_.find(id);
        return found == pools_.end() ? 0 : found->second.users;
    }

    // NULL if there is no such pool.
    std::shared_ptr<Arena> arena(PoolId id)
    {
        std::lock_guard guard(mutex_);
        auto found = pools_.find(id);
        return found == pools_.end() ? nullptr : found->second.arena;
    }

    // By the arenas' serials.
    std::map<uint32_t, PoolId> ids()
    {
        std::lock_guard guard(mutex_);
        std::map<uint32_t, PoolId> ids;
        for (const auto &[id, pool] : pools_)
            ids[pool.arena->serial] = id;
        return ids;
    }

    void open_route(PoolId id, Filter filter, const Stream &current)
    {
        std::lock_guard guard(mutex_);
        drop_ended_captures(true);
        TORCH_CHECK(find_route(id) == routes_.end(),
                    "vramp: that pool is being recorded to already");
        Pool &pool = find_or_create(id);
        // A conditional node closes its graph's route and opens another, while the capture goes on.
        if (!pool.origin && current.handle && !filter(current.handle))
            begin_capture(pool, current);
        routes_.push_back(
            {id, std::move(filter), pool.origin != nullptr, std::this_thread::get_id()});
        pool.users++;
        publish();
    }

    void close_route(PoolId id)
    {
        std::lock_guard guard(mutex_);
        erase_route(id);
        if (auto found = pools_.find(id); found != pools_.end() && found->second.origin) {
            found->second.begun = true;
            if (!found->second.origin->capturing())
                end_capture(found->second);
        }
        publish();
    }

    // For a call that cannot come between the opening of a capture's route and the capture.
    void tidy()
    {
        std::lock_guard guard(mutex_);
        drop_ended_captures(true);
    }

    // Where an allocation on `stream` belongs; NULL for the pool itself. The latest route wins, but
    // a graph's memory must be its own.
    std::shared_ptr<Arena> route(const Stream &stream)
    {
        std::lock_guard guard(mutex_);
        bool captured = stream.capturing();
        if (!captured)
            drop_ended_captures(false);
        const Route *route = captured ? match(stream, true) : nullptr;
        route = route ? route : match(stream, false);
        if (!route)
            return nullptr;
        Pool &pool = pools_.at(route->id);
        if (captured && !pool.origin)
            begin_capture(pool, stream);
        pool.begun |= captured;
        publish();
        return pool.arena;
    }

  private:
    struct Pool {
        std::shared_ptr<Arena> arena; // shared with allocations in progress
        int users = 0;
        const Stream *origin = nullptr; // of the capture that the arena has been told of
        bool begun = false;             // that capture has been seen under way
        std::thread::id teller;
    };

    struct Route {
        PoolId id;
        Filter filter;
        bool of_capture;
        std::thread::id opener;
    };

    Pool &find_or_create(PoolId id)
    {
        if (auto found = pools_.find(id); found != pools_.end())
            return found->second;
        auto arena = std::make_shared<Arena>(pool_, ++last_serial_);
        Pool &pool = pools_[id];
        pool.arena = std::move(arena);
        return pool;
    }

    std::vector<Route>::iterator find_route(PoolId id)
    {
        return std::find_if(routes_.begin(), routes_.end(),
                            [id](const Route &route) { return route.id == id; });
    }

    void erase_route(PoolId id)
    {
        if (auto found = find_route(id); found != routes_.end())
            routes_.erase(found);
    }

    const Route *match(const Stream &stream, bool of_capture) const
    {
        for (auto route = routes_.rbegin(); route != routes_.rend(); ++route)
            if (route->of_capture == of_capture && route->filter(stream.handle))
                return &*route;
        return nullptr;
    }

    static void begin_capture(Pool &pool, const Stream &origin)
    {
        check(vramp_capture_begin(pool.arena->handle, origin.wrapper));
        pool.origin = &origin;
        pool.begun = false;
        pool.teller = std::this_thread::get_id();
    }

    static void end_capture(Pool &pool)
    {
        if (pool.origin)
            vramp_capture_end(pool.arena->handle);
        pool.origin = nullptr;
    }

    // An origin that is not being captured is either done with, or about to begin. Only the thread
    // that told us can tell. Unless it is `sure`, a route that has served nothing stays.
    void drop_ended_captures(bool sure)
    {
        auto me = std::this_thread::get_id();
        for (auto &[id, pool] : pools_) {
            if (pool.origin && (pool.teller == me || (sure && pool.begun)) &&
                !pool.origin->capturing())
                end_capture(pool);
            auto route = pool.origin ? routes_.end() : find_route(id);
            if (route != routes_.end() && route->of_capture &&
                (pool.begun || (sure && route->opener == me)))
                routes_.erase(route);
        }
        publish();
    }

    void publish()
    {
        bool capturing = std::any_of(pools_.begin(), pools_.end(),
                                     [](const auto &entry) { return entry.second.origin; });
        capturing_ = capturing;
        routing_ = capturing || !routes_.empty();
    }

    vramp_pool *pool_;
    std::atomic<bool> routing_{false}, capturing_{false};
    std::mutex mutex_;
    std::map<PoolId, Pool> pools_;
    std::vector<Route> routes_;
    uint32_t last_serial_ = 0;
};

} // namespace vramp_torch
#endif
