#pragma once

// Marks a function that runs on both the CPU and the GPU.
#ifdef __CUDACC__
#define HASHERY_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HASHERY_HOST_DEVICE inline __attribute__((always_inline))
#endif

// Unrolls the next loop on the GPU, which keeps an array that the loop indexes in registers.
#ifdef __CUDA_ARCH__
#define HASHERY_UNROLL _Pragma("unroll")
#else
#define HASHERY_UNROLL
#endif
