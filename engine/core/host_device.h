#pragma once

// Marks a function that runs on both the CPU and the GPU.
#ifdef __CUDACC__
#define HASHERY_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HASHERY_HOST_DEVICE inline __attribute__((always_inline))
#endif

// Unrolls the next short loop, which keeps an array that it indexes in registers.
#ifdef __CUDA_ARCH__
#define HASHERY_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define HASHERY_UNROLL
#else
#define HASHERY_UNROLL _Pragma("GCC unroll 8")
#endif
