/* Managed memory beside the CUDA runtime: kernels that really run, real graphs, and a card that is
 * really full. */
#include "support/handles.cuh"

#include <cstring>

namespace
{

struct Managed : Uncopyable {
    explicit Managed(const Device &device)
    {
        CHECK_VRAMP(vramp_managed_create(&device.get, 1, nullptr, &get));
    }

    ~Managed()
    {
        if (vramp_managed_destroy(get) != VRAMP_OK)
            fail_test_later(std::string("vramp_managed_destroy: ") + vramp_error_message());
    }

    Block alloc(size_t bytes) const
    {
        Block block = {nullptr, bytes};
        CHECK_VRAMP(vramp_managed_alloc(get, bytes, nullptr, &block.address));
        return block;
    }

    void use(Block block, vramp_access access, const Stream &stream,
             const std::function<void()> &launch) const
    {
        vramp_range range = VRAMP_RANGE(block.address, block.bytes, access);
        vramp_lease lease = 0;
        CHECK_VRAMP(vramp_managed_acquire(get, &range, 1, stream.get, &lease));
        CHECK(range.pointer == block.address);
        launch();
        CHECK_VRAMP(vramp_managed_release(get, lease));
    }

    void write(Block block, uint32_t seed, const Stream &stream) const
    {
        use(block, VRAMP_ACCESS_OVERWRITE, stream,
            [&] { write_pattern(stream.handle, block, seed); });
    }

    vramp_managed *get = nullptr;
};

Block part(Block block, size_t index, size_t bytes)
{
    return {static_cast<char *>(block.address) + index * bytes, bytes};
}

bool host_has(Block block, uint32_t seed)
{
    const auto *words = static_cast<const uint32_t *>(block.address);
    for (size_t i = 0; i < block.bytes / 4; i++)
        if (words[i] != pattern_word(seed, i))
            return false;
    return true;
}

/* All that is slow happens beside the kernel: pinning, mapping, eviction, clearing and faults. */
void m1_nothing_waits_for_a_running_kernel_on_another_range()
{
    const Device device(64 * MiB);
    const Managed managed(device);
    const Stream busy(device), other(device);
    const Block data = managed.alloc(256 * MiB), small = managed.alloc(MiB);
    Hold hold;
    managed.use(small, VRAMP_ACCESS_WRITE, busy, [&] {
        hold.start(busy.handle);
        write_pattern(busy.handle, small, 99);
    });
    for (uint32_t i = 0; i < 16; i++) {
        const Block window = part(data, i, 16 * MiB);
        managed.use(window, VRAMP_ACCESS_WRITE, other,
                    [&] { write_pattern(other.handle, window, i); });
    }
    CHECK_EQUAL(static_cast<const uint32_t *>(data.address)[64 * MiB - 1],
                pattern_word(15, 4 * MiB - 1));
    for (uint32_t i = 0; i < 16; i++)
        CHECK(host_has(part(data, i, 16 * MiB), i));
    hold.release();
    CHECK(host_has(small, 99));
}

void cuda_calls_see_the_devices_side()
{
    const Device device;
    const Managed managed(device);
    const Stream legacy(device, cudaStreamLegacy);
    const Block data = managed.alloc(5 * MiB);
    std::memset(data.address, 7, data.bytes);
    std::vector<char> copy(data.bytes);
    managed.use(data, VRAMP_ACCESS_WRITE, legacy, [&] {
        CHECK_CUDA(cudaMemcpy(copy.data(), data.address, data.bytes, cudaMemcpyDefault));
        CHECK_CUDA(cudaMemset(data.address, 8, MiB));
    });
    const auto *bytes = static_cast<const char *>(data.address);
    CHECK(copy.front() == 7 && copy.back() == 7 && bytes[MiB - 1] == 8 && bytes[MiB] == 7);
}

void a_graph_outlives_the_eviction_of_its_data()
{
    const Device device(16 * MiB);
    const Managed managed(device);
    const Stream stream(device), other(device);
    const Block data = managed.alloc(16 * MiB), rival = managed.alloc(16 * MiB);
    managed.write(rival, 2, other);

    /* In the strictest mode, in which a forbidden call on any thread breaks the capture. */
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK_CUDA(cudaStreamBeginCapture(stream.handle, cudaStreamCaptureModeGlobal));
    write_pattern(stream.handle, data, 1);
    const bool served = host_has(rival, 2);
    vramp_range range = VRAMP_RANGE(data.address, data.bytes, VRAMP_ACCESS_READ);
    vramp_lease lease = 0;
    const vramp_status refusal = vramp_managed_acquire(managed.get, &range, 1, stream.get, &lease);
    const vramp_status beside = vramp_managed_prefetch(managed.get, data.address, MiB, device.get);
    CHECK_CUDA(cudaStreamEndCapture(stream.handle, &graph));
    CHECK(served && refusal == VRAMP_ERROR_CAPTURE && beside == VRAMP_OK);
    CHECK_CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));

    for (uint32_t round = 0; round < 5; round++) {
        std::memset(data.address, 0, data.bytes);
        managed.use(data, VRAMP_ACCESS_WRITE, stream,
                    [&] { CHECK_CUDA(cudaGraphLaunch(executable, stream.handle)); });
        managed.write(rival, round, other);
        CHECK(host_has(data, 1) && host_has(rival, round));
    }
    CHECK_CUDA(cudaGraphExecDestroy(executable));
    CHECK_CUDA(cudaGraphDestroy(graph));
}

/* With no limit the headroom stops it, and with one that has gone stale the driver does. */
void m6_a_full_card_evicts_and_then_refuses(bool stale_limit)
{
    const size_t free_at_first = device_free_bytes();
    CHECK_AT_MOST(2 * GiB, free_at_first);
    const Device device(stale_limit ? free_at_first : 0);
    const Managed managed(device);
    const Stream stream(device);
    const Buffer ballast(device_free_bytes() - 768 * MiB);
    const Block data = managed.alloc(GiB);
    for (uint32_t i = 0; i < 16; i++)
        managed.write(part(data, i, 64 * MiB), i, stream);

    vramp_range range = VRAMP_RANGE(data.address, data.bytes, VRAMP_ACCESS_OVERWRITE);
    vramp_lease lease = 0;
    CHECK_STATUS(vramp_managed_acquire(managed.get, &range, 1, stream.get, &lease),
                 VRAMP_ERROR_DEVICE_MEMORY);
    CHECK_CUDA(cudaGetLastError());
    for (uint32_t i = 0; i < 16; i++)
        CHECK(host_has(part(data, i, 64 * MiB), i));
}

} // namespace

int main(int argc, char **argv)
{
    return run_tests_on_gpu(
        "managed",
        {
            TEST(m1_nothing_waits_for_a_running_kernel_on_another_range),
            TEST(cuda_calls_see_the_devices_side),
            TEST(a_graph_outlives_the_eviction_of_its_data),
            {"m6_a_full_card", [] { m6_a_full_card_evicts_and_then_refuses(false); }},
            {"m6_a_full_card_within_the_limit",
             [] { m6_a_full_card_evicts_and_then_refuses(true); }},
        },
        argc, argv);
}
