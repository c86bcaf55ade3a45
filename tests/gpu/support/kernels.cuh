/* Kernels that write a pattern, check it, and hold a stream back.
 *
 * Nothing here allocates or loads code after load_kernels, since either may wait for running
 * kernels or break a graph capture.
 */
#ifndef VRAMP_TESTS_GPU_KERNELS_CUH
#define VRAMP_TESTS_GPU_KERNELS_CUH

#include "check.cuh"

/* `bytes` is a multiple of 4. */
struct Block {
    void *address;
    size_t bytes;
};

/* It differs from word to word, so that chunks mapped twice or out of order show. */
__host__ __device__ inline uint32_t pattern_word(uint32_t seed, size_t index)
{
    return seed * 0x9E3779B9U + static_cast<uint32_t>(index) * 0x85EBCA6BU;
}

__device__ inline uint64_t device_nanoseconds()
{
    uint64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* The longest that any kernel spins. */
constexpr uint64_t spin_limit_ns = 5'000'000'000;

/* The runner calls it. */
void load_kernels();

/* A zeroed word of pinned memory, which kernels can address too. It is never freed. */
uint32_t *new_shared_word();

/* Waits, for a bounded time, until a kernel has stored `value`. */
void await_word(const volatile uint32_t *word, uint32_t value, Place place = here());

void write_pattern(cudaStream_t stream, Block block, uint32_t seed, Place place = here());

/* Compares blocks with their patterns, in stream order. */
class Checker
{
  public:
    void queue(cudaStream_t stream, Block block, uint32_t seed, Place place = here());

    /* Waits for the device. Exactly `runs` comparisons must have run, and none found a fault. */
    void verify(size_t runs, Place place = here()) const;

  private:
    uint32_t *runs_ = new_shared_word();
    uint32_t *wrong_seed_ = new_shared_word();
};

/* Waits for the device, and then compares. */
void check_pattern(Block block, uint32_t seed, Place place = here());

/* Keeps a stream busy from start until release. */
class Hold
{
  public:
    Hold() = default;
    Hold(const Hold &) = delete;
    Hold &operator=(const Hold &) = delete;
    ~Hold();

    void start(cudaStream_t stream);

    /* First gives other streams time to run ahead, if they wrongly can. Fails if the kernel has
     * timed out, which means that some call waited for the stream. */
    void release(Place place = here());

  private:
    volatile uint32_t *released_ = new_shared_word();
    volatile uint32_t *state_ = new_shared_word();
};

#endif
