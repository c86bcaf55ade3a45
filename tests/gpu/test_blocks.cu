/* CUDA's own calls accept a block that spans chunks, at home and in a view. */
#include "support/gemm.cuh"
#include "support/handles.cuh"

#include <algorithm>
#include <cstring>

namespace
{

constexpr size_t block_bytes = 24 * MiB; /* more than the largest chunk */
constexpr size_t piece_bytes = 4 * MiB;
constexpr uint32_t neighbour_seed = 1000;

/* CUDA may refuse a pitch that is no multiple of 512. This one has rows cross between chunks. */
constexpr size_t pitch = 587 * 512;
constexpr size_t width = 250001;
constexpr size_t rows = block_bytes / pitch;

using Bytes = std::vector<unsigned char>;

/* A pool at its limit, in which every second piece is free: only a view can hold their sum. */
struct ScatteredPool {
    ScatteredPool()
    {
        std::vector<Block> pieces;
        CHECK_STATUS(pool.fill(piece_bytes, pieces), VRAMP_ERROR_OVER_LIMIT);
        CHECK_EQUAL(pieces.size(), 2 * block_bytes / piece_bytes);
        std::sort(pieces.begin(), pieces.end(),
                  [](Block a, Block b) { return std::less<>()(a.address, b.address); });
        for (size_t i = 0; i < pieces.size(); i += 2) {
            pool.free(pieces[i]);
            neighbours.push_back(pieces[i + 1]);
            write_pattern(cudaStreamLegacy, pieces[i + 1], neighbour_seed);
        }
        CHECK_CUDA(cudaDeviceSynchronize());
    }

    void check_neighbours() const
    {
        for (const Block &neighbour : neighbours)
            check_pattern(neighbour, neighbour_seed);
    }

    /* Takes all the free bytes, as one block in a view or as pieces at home, and writes them. */
    std::vector<Block> take(bool in_view, const Stream &stream, uint32_t seed) const
    {
        const size_t bytes = in_view ? block_bytes : piece_bytes;
        std::vector<Block> blocks(block_bytes / bytes);
        for (Block &block : blocks) {
            block = pool.alloc(bytes, stream);
            CHECK_EQUAL(pool.find(block).in_view != 0, in_view);
            write_pattern(stream.handle, block, seed);
        }
        return blocks;
    }

    /* Queues a comparison of each block, and then its free. Returns their number. */
    size_t give_back(const std::vector<Block> &blocks, const Stream &stream, uint32_t seed,
                     Checker &checker) const
    {
        for (const Block &block : blocks) {
            checker.queue(stream.handle, block, seed);
            pool.free(block, stream);
        }
        return blocks.size();
    }

    Device device;
    Pool pool{device, 2 * block_bytes};
    std::vector<Block> neighbours;
};

void at_home(void (*body)(Block))
{
    const Device device;
    const Pool pool(device);
    const Block block = pool.alloc(block_bytes);
    CHECK(!pool.find(block).in_view);
    CHECK(pool.stats().chunks > 1);
    body(block);
}

void in_a_view(void (*body)(Block))
{
    const ScatteredPool scattered;
    const Block block = scattered.pool.alloc(block_bytes);
    CHECK(scattered.pool.find(block).in_view);
    body(block);
    scattered.check_neighbours();
}

Bytes pattern_bytes(uint32_t seed)
{
    Bytes bytes(block_bytes);
    for (size_t i = 0; i < block_bytes / 4; i++) {
        const uint32_t word = pattern_word(seed, i);
        memcpy(&bytes[4 * i], &word, 4);
    }
    return bytes;
}

Bytes download(Block block)
{
    Bytes bytes(block.bytes);
    CHECK_CUDA(cudaMemcpy(bytes.data(), block.address, block.bytes, cudaMemcpyDeviceToHost));
    return bytes;
}

/* What a 2D copy from pattern `from` over pattern `to` must give. */
Bytes rows_copied(uint32_t to, uint32_t from)
{
    Bytes result = pattern_bytes(to);
    const Bytes source = pattern_bytes(from);
    for (size_t row = 0; row < rows; row++)
        memcpy(&result[row * pitch], &source[row * pitch], width);
    return result;
}

/* These use the legacy stream, which orders their kernels with CUDA's synchronous calls. */

void kernel(Block block)
{
    write_pattern(cudaStreamLegacy, block, 1);
    check_pattern(block, 1);
}

void copy_with_host(Block block)
{
    CHECK_CUDA(
        cudaMemcpy(block.address, pattern_bytes(2).data(), block_bytes, cudaMemcpyHostToDevice));
    check_pattern(block, 2);
    write_pattern(cudaStreamLegacy, block, 3);
    CHECK(download(block) == pattern_bytes(3));
}

void copy_on_device(Block block)
{
    const Buffer other(block_bytes);
    write_pattern(cudaStreamLegacy, other.block, 4);
    CHECK_CUDA(cudaMemcpy(block.address, other.block.address, block_bytes, cudaMemcpyDefault));
    check_pattern(block, 4);
    write_pattern(cudaStreamLegacy, block, 5);
    CHECK_CUDA(cudaMemcpy(other.block.address, block.address, block_bytes, cudaMemcpyDefault));
    check_pattern(other.block, 5);
}

void copy_2d_with_host(Block block)
{
    write_pattern(cudaStreamLegacy, block, 6);
    CHECK_CUDA(cudaMemcpy2D(block.address, pitch, pattern_bytes(7).data(), pitch, width, rows,
                            cudaMemcpyHostToDevice));
    CHECK(download(block) == rows_copied(6, 7));

    Bytes host = pattern_bytes(8);
    CHECK_CUDA(cudaMemcpy2D(host.data(), pitch, block.address, pitch, width, rows,
                            cudaMemcpyDeviceToHost));
    CHECK(host == rows_copied(8, 7));
}

void copy_2d_on_device(Block block)
{
    const Buffer other(block_bytes);
    for (const bool into_block : {true, false}) {
        const Block to = into_block ? block : other.block;
        const Block from = into_block ? other.block : block;
        write_pattern(cudaStreamLegacy, to, 9);
        write_pattern(cudaStreamLegacy, from, 10);
        CHECK_CUDA(cudaMemcpy2D(to.address, pitch, from.address, pitch, width, rows,
                                cudaMemcpyDeviceToDevice));
        CHECK(download(to) == rows_copied(9, 10));
    }
}

void memset_1d(Block block)
{
    write_pattern(cudaStreamLegacy, block, 11);
    CHECK_CUDA(cudaMemset(static_cast<char *>(block.address) + 3, 0x5A, block_bytes - 8));
    Bytes expected = pattern_bytes(11);
    memset(&expected[3], 0x5A, block_bytes - 8);
    CHECK(download(block) == expected);
}

void memset_2d(Block block)
{
    write_pattern(cudaStreamLegacy, block, 12);
    CHECK_CUDA(cudaMemset2D(block.address, pitch, 0xA5, width, rows));
    Bytes expected = pattern_bytes(12);
    for (size_t row = 0; row < rows; row++)
        memset(&expected[row * pitch], 0xA5, width);
    CHECK(download(block) == expected);
}

/* The host never waits, so only stream order keeps the two addresses of each byte apart. */
void bytes_alternate_between_home_and_view(bool two_streams)
{
    const ScatteredPool scattered;
    const Stream first(scattered.device);
    const Stream second(scattered.device);
    Checker checker;
    size_t comparisons = 0;
    for (uint32_t turn = 1; turn <= 400; turn++) {
        const bool in_view = turn % 2 == 0;
        const Stream &stream = in_view && two_streams ? second : first;
        const std::vector<Block> blocks = scattered.take(in_view, stream, turn);
        comparisons += scattered.give_back(blocks, stream, turn, checker);
    }
    checker.verify(comparisons);
    CHECK_EQUAL(scattered.pool.stats().host_waits, 0);
    scattered.check_neighbours();
}

void writer_waits_for_reader_at_other_address(bool reader_in_view)
{
    const ScatteredPool scattered;
    const Stream reader(scattered.device);
    const Stream writer(scattered.device);
    Checker checker;
    Hold hold;

    const std::vector<Block> old_blocks = scattered.take(reader_in_view, reader, 1);
    hold.start(reader.handle);
    size_t comparisons = scattered.give_back(old_blocks, reader, 1, checker);
    const std::vector<Block> new_blocks = scattered.take(!reader_in_view, writer, 2);
    hold.release();
    comparisons += scattered.give_back(new_blocks, writer, 2, checker);
    checker.verify(comparisons);
}

void plain_block_has_an_ipc_handle()
{
    cudaIpcMemHandle_t handle;
    const Buffer control(piece_bytes);
    if (cudaIpcGetMemHandle(&handle, control.block.address) != cudaSuccess) {
        cudaGetLastError();
        skip_test("this system has no IPC, even for cudaMalloc");
    }
    const Device device;
    const Pool pool(device, 0, VRAMP_POOL_PLAIN);
    const Block block = pool.alloc(block_bytes);
    CHECK_CUDA(cudaIpcGetMemHandle(&handle, block.address));
    kernel(block);
}

} // namespace

int main(int argc, char **argv)
{
    std::vector<Test> tests;
    const auto add_both = [&](const std::string &name, void (*body)(Block)) {
        tests.push_back({name + "_at_home", [=] { at_home(body); }});
        tests.push_back({name + "_in_a_view", [=] { in_a_view(body); }});
    };
    add_both("kernel", kernel);
    add_both("copy_with_host", copy_with_host);
    add_both("copy_on_device", copy_on_device);
    add_both("copy_2d_with_host", copy_2d_with_host);
    add_both("copy_2d_on_device", copy_2d_on_device);
    add_both("memset_1d", memset_1d);
    add_both("memset_2d", memset_2d);
    add_both("gemm", check_gemm);
    tests.insert(
        tests.end(),
        {
            {"home_and_view_on_one_stream", [] { bytes_alternate_between_home_and_view(false); }},
            {"home_and_view_on_two_streams", [] { bytes_alternate_between_home_and_view(true); }},
            {"view_waits_for_home", [] { writer_waits_for_reader_at_other_address(false); }},
            {"home_waits_for_view", [] { writer_waits_for_reader_at_other_address(true); }},
            TEST(plain_block_has_an_ipc_handle),
        });
    return run_tests_on_gpu("blocks", tests, argc, argv);
}
