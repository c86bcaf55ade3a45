/* A matrix product by cuBLAS, with an exact check. */
#ifndef VRAMP_TESTS_GPU_GEMM_CUH
#define VRAMP_TESTS_GPU_GEMM_CUH

#include "kernels.cuh"

/* Makes a cuBLAS handle and multiplies, with the three matrices in the first 19 MiB of `block`. */
void check_gemm(Block block);

#endif
