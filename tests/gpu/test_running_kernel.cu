/* A persistent kernel reads chunks that were mapped after its launch, and a never_wait pool grows
 * and shrinks without waiting for it.
 */
#include "support/handles.cuh"

#include <atomic>

namespace
{

constexpr size_t block_bytes = 6 * MiB;

/* Words of pinned memory. Requests count from 1, and each one's number is its pattern's seed. */
struct Mailbox {
    volatile uint32_t *address_low = new_shared_word();
    volatile uint32_t *address_high = new_shared_word();
    volatile uint32_t *asked = new_shared_word();
    volatile uint32_t *awaiting = new_shared_word();
    volatile uint32_t *wrong = new_shared_word();
};

constexpr uint32_t stop = UINT32_MAX; /* as a request, and as the last value of `awaiting` */

__global__ void serve(Mailbox box)
{
    __shared__ uint64_t address;
    const uint64_t start = device_nanoseconds();
    for (uint32_t request = 1;; request++) {
        if (threadIdx.x == 0) {
            *box.awaiting = request;
            __threadfence_system();
            while (*box.asked < request && device_nanoseconds() - start < spin_limit_ns)
                __nanosleep(1000);
            const bool asked = *box.asked == request;
            __threadfence_system();
            address =
                asked ? static_cast<uint64_t>(*box.address_high) << 32U | *box.address_low : 0;
        }
        __syncthreads();
        /* Volatile, since this multiprocessor's cache may hold an earlier block's bytes. */
        const auto *words = reinterpret_cast<const volatile uint32_t *>(address);
        if (words == nullptr)
            break;
        bool wrong = false;
        for (size_t i = threadIdx.x; i < block_bytes / 4; i += blockDim.x)
            wrong |= words[i] != pattern_word(request, i);
        if (wrong)
            *box.wrong = request;
        __threadfence_system();
        __syncthreads();
    }
    if (threadIdx.x == 0)
        *box.awaiting = stop;
}

class Server : Uncopyable
{
  public:
    explicit Server(const Stream &stream)
    {
        serve<<<1, 256, 0, stream.handle>>>(box_);
        CHECK_CUDA(cudaGetLastError());
        await_word(box_.awaiting, 1);
    }

    ~Server()
    {
        *box_.asked = stop;
    }

    /* Fails too if the kernel has timed out, which means that some call waited for it. */
    void ask_to_read(Block block, uint32_t request) const
    {
        const auto address = reinterpret_cast<uintptr_t>(block.address);
        *box_.address_low = static_cast<uint32_t>(address);
        *box_.address_high = static_cast<uint32_t>(address >> 32U);
        std::atomic_thread_fence(std::memory_order_seq_cst);
        *box_.asked = request;
        await_word(box_.awaiting, request + 1);
        std::atomic_thread_fence(std::memory_order_seq_cst);
        CHECK_EQUAL(*box_.wrong, 0);
    }

  private:
    Mailbox box_;
};

void read_new_chunks(bool trim_between)
{
    const Device device;
    const Pool pool(device, 256 * MiB, VRAMP_POOL_NEVER_WAIT);
    const Stream server_stream(device);
    const Stream writer(device);
    const Server server(server_stream);

    for (uint32_t request = 1; request <= 8; request++) {
        const size_t held_before = pool.stats().held_bytes;
        const Block block = pool.alloc(block_bytes);
        CHECK(pool.stats().held_bytes > held_before);
        write_pattern(writer.handle, block, request);
        CHECK_CUDA(cudaStreamSynchronize(writer.handle));
        server.ask_to_read(block, request);
        if (trim_between) {
            pool.free(block);
            CHECK_VRAMP(vramp_pool_trim(pool.get, 0));
            CHECK_EQUAL(pool.stats().held_bytes, 0);
        }
    }
}

} // namespace

int main(int argc, char **argv)
{
    return run_tests_on_gpu(
        "running_kernel",
        {
            {"reads_chunks_at_new_addresses", [] { read_new_chunks(false); }},
            {"reads_new_chunks_at_old_addresses", [] { read_new_chunks(true); }},
        },
        argc, argv);
}
