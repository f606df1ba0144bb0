#pragma once

// Marks a function that runs on both the CPU and the GPU.
#ifdef __CUDACC__
#define HASHERY_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HASHERY_HOST_DEVICE inline __attribute__((always_inline))
#endif

// The same for a function that is long and seldom called, which would only bloat its callers.
#ifdef __CUDACC__
#define HASHERY_HOST_DEVICE_APART __host__ __device__ __noinline__
#else
#define HASHERY_HOST_DEVICE_APART __attribute__((noinline))
#endif

// Unrolls the next short loop, which keeps an array that it indexes in registers.
#ifdef __CUDA_ARCH__
#define HASHERY_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define HASHERY_UNROLL
#else
#define HASHERY_UNROLL _Pragma("GCC unroll 8")
#endif
