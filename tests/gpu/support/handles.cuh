/* Owners of vramp's and CUDA's handles, with calls that check their own results. */
#ifndef VRAMP_TESTS_GPU_HANDLES_CUH
#define VRAMP_TESTS_GPU_HANDLES_CUH

#include "kernels.cuh"

struct Uncopyable {
    Uncopyable() = default;
    Uncopyable(const Uncopyable &) = delete;
    Uncopyable &operator=(const Uncopyable &) = delete;
};

/* By default the first GPU, which is also the CUDA runtime's. */
struct Device : Uncopyable {
    explicit Device(size_t limit_bytes = 0, const char *name = "cuda:0");
    ~Device();

    vramp_device *get = nullptr;
};

/* A CUDA stream and its wrapper. Set either to nullptr to take over its destruction. */
struct Stream : Uncopyable {
    explicit Stream(const Device &device, unsigned cuda_flags = cudaStreamNonBlocking,
                    unsigned wrap_flags = 0);
    /* Wraps cudaStreamLegacy or cudaStreamPerThread. */
    Stream(const Device &device, cudaStream_t special);
    ~Stream();

    cudaStream_t handle = nullptr;
    vramp_stream *get = nullptr;
};

/* Its bookkeeping is checked before it is destroyed. */
struct Pool : Uncopyable {
    explicit Pool(const Device &device, size_t limit_bytes = 0, uint64_t flags = 0,
                  size_t spill_bytes = 0);
    ~Pool();

    Block alloc(size_t bytes, Place place = here()) const;
    Block alloc(size_t bytes, const Stream &stream, Place place = here()) const;
    void free(Block block, Place place = here()) const;
    void free(Block block, const Stream &stream, Place place = here()) const;

    /* Adds blocks of `bytes` to `blocks` until memory runs out, and returns the status. */
    vramp_status fill(size_t bytes, std::vector<Block> &blocks) const;

    vramp_pool_stats stats(Place place = here()) const;
    vramp_block_info find(Block block, Place place = here()) const;

    vramp_pool *get = nullptr;
};

/* Memory from cudaMalloc. */
struct Buffer : Uncopyable {
    explicit Buffer(size_t bytes);
    ~Buffer();

    Block block = {};
};

/* Pins the caller's memory with cudaHostRegister. */
struct Registration : Uncopyable {
    Registration(void *memory, size_t bytes);
    ~Registration();

    void *address;
};

size_t device_free_bytes();

bool overlap(Block a, Block b);

#endif
