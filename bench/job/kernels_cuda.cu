/* The kernels on a GPU, with a thread for each item. */
#include <cuda_runtime.h>

#include "items.h"

namespace
{

constexpr unsigned BLOCK_THREADS = 256;
constexpr unsigned ROW_THREADS = 64;
constexpr unsigned BLOCK_ROWS = BLOCK_THREADS / ROW_THREADS;

__device__ size_t thread_x()
{
    return static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__global__ void churn_kernel(churn_task task)
{
    if (thread_x() < task.items)
        churn_item(&task, thread_x());
}

__global__ void stencil_dense_kernel(stencil_task task)
{
    const size_t y = static_cast<size_t>(blockIdx.y) * blockDim.y + threadIdx.y;
    if (y < task.extent[1] && thread_x() < task.extent[2])
        stencil_dense_item(&task, blockIdx.z, y, thread_x());
}

__global__ void stencil_packed_kernel(stencil_task task)
{
    if (thread_x() < task.core_items)
        stencil_packed_item(&task, thread_x());
}

vramp_status status_of(cudaError_t error)
{
    return error == cudaSuccess ? VRAMP_OK
                                : vramp_error_set(VRAMP_ERROR_CALLBACK, cudaGetErrorString(error));
}

/* CUDA refuses an empty grid. */
unsigned blocks_for(size_t items, unsigned threads)
{
    return items ? static_cast<unsigned>((items + threads - 1) / threads) : 1;
}

template <typename Task>
vramp_status launch(void (*kernel)(Task), dim3 grid, dim3 block, Task task, void *stream)
{
    void *arguments[] = {&task};
    return status_of(cudaLaunchKernel(reinterpret_cast<const void *>(kernel), grid, block,
                                      arguments, 0, static_cast<cudaStream_t>(stream)));
}

vramp_status select_device(int ordinal)
{
    return status_of(cudaSetDevice(ordinal));
}

vramp_status copy(void *to, const void *from, size_t bytes)
{
    return status_of(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

vramp_status churn(const churn_task *task, void *stream)
{
    return launch(churn_kernel, blocks_for(task->items, BLOCK_THREADS), BLOCK_THREADS, *task,
                  stream);
}

vramp_status stencil(const stencil_task *task, void *stream)
{
    if (task->neighbours)
        return launch(stencil_packed_kernel, blocks_for(task->core_items, BLOCK_THREADS),
                      BLOCK_THREADS, *task, stream);
    const dim3 grid(blocks_for(task->extent[2], ROW_THREADS),
                    blocks_for(task->extent[1], BLOCK_ROWS), blocks_for(task->extent[0], 1));
    return launch(stencil_dense_kernel, grid, dim3(ROW_THREADS, BLOCK_ROWS), *task, stream);
}

} // namespace

const kernel_set kernels_cuda = {select_device, copy, churn, stencil};
