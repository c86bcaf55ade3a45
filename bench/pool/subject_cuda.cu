/* The peers on a GPU: cudaMalloc, cudaMallocAsync and CUB's caching allocator. They share vramp's
 * primary context and streams. Nothing here calls CUDA before a peer is opened, so the program
 * starts without a driver. */
#include <cstdint>

#include <cub/util_allocator.cuh>
#include <cuda_runtime.h>

#include "subject.h"

namespace
{

struct Peer {
    allocator *owner;
    int ordinal;
    cudaMemPool_t pool;                 /* cudaMallocAsync only */
    cub::CachingDeviceAllocator *cache; /* CUB only */

    bool succeeded(cudaError_t error, const char *call) const
    {
        if (error == cudaSuccess)
            return true;
        allocator_fail(owner, call, cudaGetErrorString(error));
        cudaGetLastError(); /* or CUB would take this error for its own */
        return false;
    }
};

Peer &peer(void *state)
{
    return *static_cast<Peer *>(state);
}

cudaStream_t stream_of(const lane *on)
{
    return static_cast<cudaStream_t>(on->handle);
}

void enter_thread(void *state)
{
    peer(state).succeeded(cudaSetDevice(peer(state).ordinal), "cudaSetDevice");
}

/* ---- cudaMalloc ---- */

void *plain_open(allocator *owner, vramp_device *, int ordinal)
{
    const Peer fresh = {owner, ordinal, nullptr, nullptr};
    return fresh.succeeded(cudaSetDevice(ordinal), "cudaSetDevice") ? new Peer(fresh) : nullptr;
}

void plain_close(void *state)
{
    delete &peer(state);
}

void *plain_alloc(void *state, size_t bytes, const lane *)
{
    void *block;
    return peer(state).succeeded(cudaMalloc(&block, bytes), "cudaMalloc") ? block : nullptr;
}

void plain_free(void *state, void *block, const lane *)
{
    if (block)
        peer(state).succeeded(cudaFree(block), "cudaFree");
}

/* ---- cudaMallocAsync, from a fresh pool that never releases memory on its own ---- */

void async_close(void *state)
{
    const Peer &self = peer(state);
    if (self.pool) {
        self.succeeded(cudaMemPoolTrimTo(self.pool, 0), "cudaMemPoolTrimTo");
        /* This also makes the device's default pool current again. */
        self.succeeded(cudaMemPoolDestroy(self.pool), "cudaMemPoolDestroy");
    }
    plain_close(state);
}

bool make_pool_current(Peer &self)
{
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = self.ordinal;
    cudaMemPool_t pool;
    if (!self.succeeded(cudaMemPoolCreate(&pool, &properties), "cudaMemPoolCreate"))
        return false;
    self.pool = pool;

    uint64_t threshold = UINT64_MAX;
    return self.succeeded(
               cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold),
               "cudaMemPoolSetAttribute") &&
           self.succeeded(cudaDeviceSetMemPool(self.ordinal, pool), "cudaDeviceSetMemPool");
}

void *async_open(allocator *owner, vramp_device *device, int ordinal)
{
    void *state = plain_open(owner, device, ordinal);
    if (!state || make_pool_current(peer(state)))
        return state;
    async_close(state);
    return nullptr;
}

void *async_alloc(void *state, size_t bytes, const lane *on)
{
    void *block;
    const cudaError_t error = cudaMallocAsync(&block, bytes, stream_of(on));
    return peer(state).succeeded(error, "cudaMallocAsync") ? block : nullptr;
}

void async_free(void *state, void *block, const lane *on)
{
    if (block)
        peer(state).succeeded(cudaFreeAsync(block, stream_of(on)), "cudaFreeAsync");
}

size_t async_peak_held(void *state)
{
    const Peer &self = peer(state);
    uint64_t bytes = 0;
    self.succeeded(cudaMemPoolGetAttribute(self.pool, cudaMemPoolAttrReservedMemHigh, &bytes),
                   "cudaMemPoolGetAttribute");
    return bytes;
}

/* ---- CUB. By default it caches no block over 2 MiB and only 6 MiB in all, and would spend these
 * cases in cudaMalloc. Here it has a bin for each power of two from 256 B to 1 GiB, and no cap. */

constexpr unsigned BIN_GROWTH = 2;
constexpr unsigned MIN_BIN = 8;
constexpr unsigned MAX_BIN = 30;

void *cub_open(allocator *owner, vramp_device *device, int ordinal)
{
    void *state = plain_open(owner, device, ordinal);
    if (state)
        peer(state).cache = new cub::CachingDeviceAllocator(BIN_GROWTH, MIN_BIN, MAX_BIN, SIZE_MAX);
    return state;
}

void cub_close(void *state)
{
    const Peer &self = peer(state);
    self.succeeded(self.cache->FreeAllCached(), "FreeAllCached");
    delete self.cache;
    plain_close(state);
}

/* Given no device, CUB asks for the current one. Given one, it also sets it, which is slower. */
void *cub_alloc(void *state, size_t bytes, const lane *on)
{
    const Peer &self = peer(state);
    void *block = nullptr;
    const cudaError_t error = self.cache->DeviceAllocate(&block, bytes, stream_of(on));
    return self.succeeded(error, "DeviceAllocate") ? block : nullptr;
}

void cub_free(void *state, void *block, const lane *)
{
    if (block)
        peer(state).succeeded(peer(state).cache->DeviceFree(block), "DeviceFree");
}

} // namespace

const subject subject_cuda_malloc = {
    "cudaMalloc", plain_open, plain_close, plain_alloc, plain_free, enter_thread, nullptr,
};

const subject subject_cuda_async = {
    "cudaMallocAsync", async_open,   async_close,     async_alloc,
    async_free,        enter_thread, async_peak_held,
};

const subject subject_cub = {
    "cub", cub_open, cub_close, cub_alloc, cub_free, enter_thread, nullptr,
};
