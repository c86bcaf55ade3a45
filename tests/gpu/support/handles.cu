#include "handles.cuh"

Device::Device(size_t limit_bytes, const char *name)
{
    vramp_device_options options = {};
    options.struct_size = sizeof options;
    options.name = name;
    options.limit_bytes = limit_bytes;
    CHECK_VRAMP(vramp_device_open(&options, &get));
}

Device::~Device()
{
    vramp_device_close(get);
}

Stream::Stream(const Device &device, unsigned cuda_flags, unsigned wrap_flags)
{
    CHECK_CUDA(cudaStreamCreateWithFlags(&handle, cuda_flags));
    CHECK_VRAMP(vramp_stream_wrap(device.get, handle, wrap_flags, &get));
}

Stream::Stream(const Device &device, cudaStream_t special) : handle(special)
{
    CHECK_VRAMP(vramp_stream_wrap(device.get, handle, 0, &get));
}

Stream::~Stream()
{
    vramp_stream_close(get);
    if (handle != nullptr && handle != cudaStreamLegacy && handle != cudaStreamPerThread)
        cudaStreamDestroy(handle);
}

Pool::Pool(const Device &device, size_t limit_bytes, uint64_t flags, size_t spill_bytes)
{
    vramp_pool_options options = {};
    options.struct_size = sizeof options;
    options.limit_bytes = limit_bytes;
    options.flags = flags;
    options.spill_bytes = spill_bytes;
    CHECK_VRAMP(vramp_pool_create(device.get, &options, &get));
}

Pool::~Pool()
{
    if (vramp_pool_check(get) != VRAMP_OK)
        fail_test_later(std::string("vramp_pool_check: ") + vramp_error_message());
    if (vramp_pool_destroy(get) != VRAMP_OK)
        fail_test_later(std::string("vramp_pool_destroy: ") + vramp_error_message());
}

Block Pool::alloc(size_t bytes, Place place) const
{
    Block block = {nullptr, bytes};
    check_status(vramp_pool_alloc(get, bytes, &block.address), VRAMP_OK, "vramp_pool_alloc", place);
    return block;
}

Block Pool::alloc(size_t bytes, const Stream &stream, Place place) const
{
    Block block = {nullptr, bytes};
    check_status(vramp_pool_alloc_async(get, bytes, stream.get, &block.address), VRAMP_OK,
                 "vramp_pool_alloc_async", place);
    return block;
}

void Pool::free(Block block, Place place) const
{
    check_status(vramp_pool_free(get, block.address), VRAMP_OK, "vramp_pool_free", place);
}

void Pool::free(Block block, const Stream &stream, Place place) const
{
    check_status(vramp_pool_free_async(get, block.address, stream.get), VRAMP_OK,
                 "vramp_pool_free_async", place);
}

vramp_status Pool::fill(size_t bytes, std::vector<Block> &blocks) const
{
    for (;;) {
        Block block = {nullptr, bytes};
        const vramp_status status = vramp_pool_alloc(get, bytes, &block.address);
        if (vramp_status_is_out_of_memory(status))
            return status;
        check_status(status, VRAMP_OK, "filling the pool");
        blocks.push_back(block);
    }
}

vramp_pool_stats Pool::stats(Place place) const
{
    vramp_pool_stats stats = {};
    stats.struct_size = sizeof stats;
    check_status(vramp_pool_query(get, &stats), VRAMP_OK, "vramp_pool_query", place);
    return stats;
}

vramp_block_info Pool::find(Block block, Place place) const
{
    vramp_block_info info = {};
    info.struct_size = sizeof info;
    check_status(vramp_pool_find(get, block.address, &info), VRAMP_OK, "vramp_pool_find", place);
    return info;
}

Buffer::Buffer(size_t bytes)
{
    block.bytes = bytes;
    CHECK_CUDA(cudaMalloc(&block.address, bytes));
}

Buffer::~Buffer()
{
    cudaFree(block.address);
}

Registration::Registration(void *memory, size_t bytes) : address(memory)
{
    CHECK_CUDA(cudaHostRegister(memory, bytes, cudaHostRegisterDefault));
}

Registration::~Registration()
{
    if (cudaHostUnregister(address) != cudaSuccess)
        fail_test_later("the caller's memory was no longer registered");
}

size_t device_free_bytes()
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    CHECK_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

bool overlap(Block a, Block b)
{
    const auto a_start = reinterpret_cast<uintptr_t>(a.address);
    const auto b_start = reinterpret_cast<uintptr_t>(b.address);
    return a_start < b_start + b.bytes && b_start < a_start + a.bytes;
}
