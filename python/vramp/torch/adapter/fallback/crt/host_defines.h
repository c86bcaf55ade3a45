/* The CUDA runtime that pip installs with PyTorch includes this file, but only nvcc's package has
 * it. Host code needs no more of it than that CUDA's annotations mean nothing. */
#ifndef VRAMP_FALLBACK_HOST_DEFINES_H
#define VRAMP_FALLBACK_HOST_DEFINES_H

#define CUDARTAPI
#define CUDARTAPI_CDECL
#define __host__
#define __device__
#define __cudart_builtin__
#define __device_builtin__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)

#endif
