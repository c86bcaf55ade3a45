/* The passes, as kernels. None spins, and the host keeps each launch short. */
#ifndef VOXFIT_SOLVE_GPU_CUH
#define VOXFIT_SOLVE_GPU_CUH

#include <cuda_runtime.h>
#include <voxfit/solve/host.h>

enum {
    /* Small blocks share a small segment out evenly among the multiprocessors. */
    VOXFIT_BLOCK = 64,
    VOXFIT_WIDE_BLOCK = 256
};

template <voxfit_pass pass, bool held>
static __global__ void __launch_bounds__(VOXFIT_BLOCK) voxfit_alone_kernel(const voxfit_work work)
{
    size_t i = (size_t)blockIdx.x * VOXFIT_BLOCK + threadIdx.x;
    if (i < work.items)
        voxfit_alone(pass, &work, i, held);
}

/* Adds to one address queue up, so each block makes only one. */
static __device__ void voxfit_add_across_block(unsigned long long *total, unsigned long long term)
{
    __shared__ unsigned long long sums[VOXFIT_WIDE_BLOCK / VOXFIT_LANES];
    VOXFIT_ACROSS_LANES (apart)
        term += VOXFIT_OTHER_LANE(term, apart);
    if (threadIdx.x % VOXFIT_LANES == 0)
        sums[threadIdx.x / VOXFIT_LANES] = term;
    __syncthreads();
    for (int warp = 1; threadIdx.x == 0 && warp < VOXFIT_WIDE_BLOCK / VOXFIT_LANES; warp++)
        term += sums[warp];
    if (threadIdx.x == 0 && term)
        atomicAdd(total, term);
    __syncthreads();
}

/* An iteration of r2star waits for memory, and so wants all the threads that it can have. */
#if defined(VOXFIT_BUILT_IN) && defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
#define VOXFIT_LEAST_BLOCKS(held) ((held) && VOXFIT_P == 2 ? 8 : 0)
#else
#define VOXFIT_LEAST_BLOCKS(held) 0
#endif

template <bool measure, bool held>
static __global__ void __launch_bounds__(VOXFIT_WIDE_BLOCK, VOXFIT_LEAST_BLOCKS(held))
    voxfit_smooth_kernel(const voxfit_work work)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    /* The next iteration may be launched now. It too touches nothing until this one is done. */
    asm volatile("griddepcontrol.launch_dependents;\n griddepcontrol.wait;" ::: "memory");
#endif
    /* To and fro, so that each iteration begins with what the last one left in the cache. */
    size_t block = work.first % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    size_t i = block * VOXFIT_WIDE_BLOCK + threadIdx.x;
    voxfit_total total = {0, 0};
    if (i < work.items)
        voxfit_count_loss(&work, i, voxfit_smooth(&work, i, held), &total);
    if (measure) {
        voxfit_add_across_block(&work.smoothing.total->units, total.units);
        voxfit_add_across_block(&work.smoothing.total->fractions, total.fractions);
    }
}

static __global__ void __launch_bounds__(VOXFIT_WIDE_BLOCK)
    voxfit_summary_kernel(const voxfit_work work)
{
    size_t i = ((size_t)blockIdx.x * VOXFIT_WIDE_BLOCK + threadIdx.x) / VOXFIT_LANES;
    if (i < work.items)
        voxfit_summarize(&work, i, (int)blockIdx.y, threadIdx.x % VOXFIT_LANES);
}

typedef void (*voxfit_kernel)(voxfit_work);

template <bool held> static voxfit_kernel voxfit_kernel_for(voxfit_pass pass)
{
    switch (pass) {
    case VOXFIT_PASS_START:
        return voxfit_alone_kernel<VOXFIT_PASS_START, false>;
    case VOXFIT_PASS_FINISH:
        return voxfit_alone_kernel<VOXFIT_PASS_FINISH, false>;
    case VOXFIT_PASS_DESCEND:
        return voxfit_alone_kernel<VOXFIT_PASS_DESCEND, held>;
    case VOXFIT_PASS_SMOOTH:
        return voxfit_smooth_kernel<false, held>;
    case VOXFIT_PASS_MEASURE:
        return voxfit_smooth_kernel<true, held>;
    case VOXFIT_PASS_SHAPE:
        return voxfit_alone_kernel<VOXFIT_PASS_SHAPE, false>;
    case VOXFIT_PASS_WALK:
        return voxfit_alone_kernel<VOXFIT_PASS_WALK, held>;
    default:
        return voxfit_summary_kernel;
    }
}

static const char *voxfit_on_gpu(voxfit_pass pass, const voxfit_work *work, void *stream)
{
    /* A larger model does so much at a point that loading it costs nothing to speak of. */
    constexpr bool can_hold = VOXFIT_EVALUATIONS * VOXFIT_P <= 4;
    voxfit_kernel kernel = voxfit_kernel_for<false>(pass);
    if (work->count <= VOXFIT_HELD)
        kernel = voxfit_kernel_for<can_hold>(pass);
    bool summary = pass == VOXFIT_PASS_SUMMARIZE;
    bool smooth = pass == VOXFIT_PASS_SMOOTH || pass == VOXFIT_PASS_MEASURE;
    unsigned block = summary || smooth ? VOXFIT_WIDE_BLOCK : VOXFIT_BLOCK;
    size_t threads = work->items * (summary ? 32 : 1);
    dim3 grid((unsigned)((threads + block - 1) / block), summary ? VOXFIT_P : 1);
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t launch = {grid, dim3(block), 0, (cudaStream_t)stream, &early, 0};
    /* Code that was compiled for an older card has no wait, even where it runs on a new one. */
    cudaFuncAttributes code = {};
    cudaError_t error = smooth ? cudaFuncGetAttributes(&code, (const void *)kernel) : cudaSuccess;
    launch.numAttrs = code.ptxVersion >= 90;
    void *arguments[] = {(void *)work};
    if (error == cudaSuccess)
        error = cudaLaunchKernelExC(&launch, (const void *)kernel, arguments);
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

#endif
