#include "kernels.cuh"

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

namespace
{

constexpr unsigned threads = 256;
constexpr size_t shared_word_count = 16384;
uint32_t *shared_words;
std::atomic<size_t> shared_words_taken;

constexpr uint32_t hold_spinning = 1;
constexpr uint32_t hold_over = 2;

unsigned grid_for(Block block)
{
    const size_t wanted = block.bytes / 4 / threads + 1;
    return wanted < 512 ? static_cast<unsigned>(wanted) : 512;
}

__global__ void write_kernel(uint32_t *words, size_t count, uint32_t seed)
{
    for (size_t i = blockIdx.x * threads + threadIdx.x; i < count; i += gridDim.x * threads)
        words[i] = pattern_word(seed, i);
}

__global__ void compare_kernel(const uint32_t *words, size_t count, uint32_t seed, uint32_t *runs,
                               uint32_t *wrong_seed)
{
    if (blockIdx.x == 0 && threadIdx.x == 0)
        atomicAdd(runs, 1U);
    for (size_t i = blockIdx.x * threads + threadIdx.x; i < count; i += gridDim.x * threads) {
        if (words[i] != pattern_word(seed, i)) {
            *wrong_seed = seed;
            return;
        }
    }
}

__global__ void hold_kernel(const volatile uint32_t *released, volatile uint32_t *state)
{
    *state = hold_spinning;
    __threadfence_system();
    const uint64_t start = device_nanoseconds();
    while (*released == 0 && device_nanoseconds() - start < spin_limit_ns)
        __nanosleep(1000);
    *state = hold_over;
}

} // namespace

void load_kernels()
{
    const size_t bytes = shared_word_count * sizeof *shared_words;
    CHECK_CUDA(cudaHostAlloc(&shared_words, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
    memset(shared_words, 0, bytes);

    const Block block = {new_shared_word(), 4};
    write_pattern(cudaStreamLegacy, block, 1);
    check_pattern(block, 1);
    Hold hold;
    hold.start(cudaStreamLegacy);
    hold.release();

    /* Every test relies on the comparison, so see it fail once. */
    uint32_t *wrong_seed = new_shared_word();
    compare_kernel<<<1, threads>>>(static_cast<uint32_t *>(block.address), 1, 2, new_shared_word(),
                                   wrong_seed);
    CHECK_CUDA(cudaDeviceSynchronize());
    CHECK_EQUAL(*wrong_seed, 2);
}

uint32_t *new_shared_word()
{
    const size_t index = shared_words_taken++;
    CHECK(index < shared_word_count);
    return shared_words + index;
}

void await_word(const volatile uint32_t *word, uint32_t value, Place place)
{
    const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(spin_limit_ns);
    while (*word != value && std::chrono::steady_clock::now() < end)
        std::this_thread::yield();
    check_equal(*word, value, "the word awaited from a kernel", place);
}

void write_pattern(cudaStream_t stream, Block block, uint32_t seed, Place place)
{
    write_kernel<<<grid_for(block), threads, 0, stream>>>(static_cast<uint32_t *>(block.address),
                                                          block.bytes / 4, seed);
    check_cuda(cudaGetLastError(), "launching a write", place);
}

void Checker::queue(cudaStream_t stream, Block block, uint32_t seed, Place place)
{
    CHECK(seed != 0); /* 0 stands for "no fault" */
    compare_kernel<<<grid_for(block), threads, 0, stream>>>(
        static_cast<const uint32_t *>(block.address), block.bytes / 4, seed, runs_, wrong_seed_);
    check_cuda(cudaGetLastError(), "launching a comparison", place);
}

void Checker::verify(size_t runs, Place place) const
{
    check_cuda(cudaDeviceSynchronize(), "waiting for comparisons", place);
    if (*wrong_seed_ != 0)
        fail_test("a block does not hold pattern " + std::to_string(*wrong_seed_), place);
    check_equal(*runs_, runs, "the number of comparisons", place);
}

void check_pattern(Block block, uint32_t seed, Place place)
{
    check_cuda(cudaDeviceSynchronize(), "waiting for earlier work", place);
    Checker checker;
    checker.queue(cudaStreamLegacy, block, seed, place);
    checker.verify(1, place);
}

Hold::~Hold()
{
    *released_ = 1;
}

void Hold::start(cudaStream_t stream)
{
    hold_kernel<<<1, 1, 0, stream>>>(released_, state_);
    CHECK_CUDA(cudaGetLastError());
    await_word(state_, hold_spinning);
}

void Hold::release(Place place)
{
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    if (*state_ != hold_spinning)
        fail_test("the hold timed out: some call waited for the held stream", place);
    *released_ = 1;
}
