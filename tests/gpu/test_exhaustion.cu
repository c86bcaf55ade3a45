/* Running out of memory leaves CUDA usable (P18), and a full pool leaves room for cuBLAS (P20).
 * These tests fill the card, so they want it to themselves.
 */
#include "support/gemm.cuh"
#include "support/handles.cuh"

namespace
{

/* What the driver may keep or take for itself meanwhile, page tables for instance. */
constexpr size_t driver_margin = 64 * MiB;

void check_cuda_is_usable(Block block)
{
    CHECK_CUDA(cudaGetLastError());
    write_pattern(cudaStreamLegacy, block, 1);
    check_pattern(block, 1);
}

/* No other test in this program may use cuBLAS: loading it is what needs the room. */
void p20_default_headroom_serves_cublas()
{
    const size_t free_before = device_free_bytes();
    const Device device;
    const Pool pool(device);
    std::vector<Block> blocks;
    for (const size_t bytes : {GiB, 32 * MiB, 2 * MiB})
        pool.fill(bytes, blocks);
    for (const Block &block : blocks)
        pool.free(block);
    const size_t held = pool.stats().held_bytes;
    CHECK_AT_MOST(free_before / 4 * 3, held);

    check_gemm(pool.alloc(24 * MiB));
    CHECK_EQUAL(pool.stats().held_bytes, held);
}

void p18_at_the_limit()
{
    const Device device;
    const Pool pool(device, 32 * MiB);
    std::vector<Block> blocks;
    CHECK_STATUS(pool.fill(8 * MiB, blocks), VRAMP_ERROR_OVER_LIMIT);
    CHECK_EQUAL(blocks.size(), 4);
    check_cuda_is_usable(blocks.back());
}

void p18_at_the_end_of_the_card(uint64_t flags)
{
    constexpr size_t room = 512 * MiB;
    const size_t free_at_first = device_free_bytes();
    CHECK_AT_MOST(2 * room, free_at_first);
    /* A limit that was right when it was set leaves the refusal to the driver. */
    const Device device(free_at_first);
    const Pool pool(device, 0, flags);
    const Buffer ballast(free_at_first - room);
    const size_t free_before = device_free_bytes();

    void *too_large = nullptr;
    CHECK_STATUS(vramp_pool_alloc(pool.get, 2 * room, &too_large), VRAMP_ERROR_DEVICE_MEMORY);
    CHECK(too_large == nullptr);
    CHECK_CUDA(cudaGetLastError());

    std::vector<Block> blocks;
    CHECK_STATUS(pool.fill(8 * MiB, blocks), VRAMP_ERROR_DEVICE_MEMORY);
    CHECK_AT_MOST(device_free_bytes(), driver_margin);
    CHECK(!blocks.empty());
    check_cuda_is_usable(blocks.back());

    for (const Block &block : blocks)
        pool.free(block);
    CHECK_VRAMP(vramp_pool_trim(pool.get, 0));
    CHECK_EQUAL(pool.stats().held_bytes, 0);
    CHECK_AT_MOST(free_before, device_free_bytes() + driver_margin);
}

} // namespace

int main(int argc, char **argv)
{
    return run_tests_on_gpu(
        "exhaustion",
        {
            TEST(p20_default_headroom_serves_cublas),
            TEST(p18_at_the_limit),
            {"p18_at_the_end_of_the_card", [] { p18_at_the_end_of_the_card(0); }},
            {"p18_at_the_end_of_the_card_plain",
             [] { p18_at_the_end_of_the_card(VRAMP_POOL_PLAIN); }},
        },
        argc, argv);
}
