#pragma once

#include <cstdint>

#include "engine/core/host_device.h"

// Relaxed atomics on 32- and 64-bit words, for steps. Each read-modify-write returns the old
// value. A step sees everything that earlier steps wrote, so only a lock needs a stronger order.

namespace hashery {

#ifdef __CUDA_ARCH__
__device__ inline unsigned* CudaWord(uint32_t* word) { return word; }
__device__ inline unsigned long long* CudaWord(uint64_t* word) {
  return reinterpret_cast<unsigned long long*>(word);
}
#endif

template <typename Word>
HASHERY_HOST_DEVICE Word AtomicLoad(const Word* word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile Word*>(word);
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE void AtomicStore(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile Word*>(word) = value;
#else
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE Word AtomicCompareAndSwap(Word* word, Word expected, Word desired) {
#ifdef __CUDA_ARCH__
  return atomicCAS(CudaWord(word), expected, desired);
#else
  __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE Word AtomicMin(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  return atomicMin(CudaWord(word), value);
#else
  Word seen = AtomicLoad(word);
  while (value < seen && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
  return seen;
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE Word AtomicMax(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  return atomicMax(CudaWord(word), value);
#else
  Word seen = AtomicLoad(word);
  while (value > seen && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
  return seen;
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE Word AtomicAdd(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  return atomicAdd(CudaWord(word), value);
#else
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE Word AtomicOr(Word* word, Word bits) {
#ifdef __CUDA_ARCH__
  return atomicOr(CudaWord(word), bits);
#else
  return __atomic_fetch_or(word, bits, __ATOMIC_RELAXED);
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE Word AtomicXor(Word* word, Word bits) {
#ifdef __CUDA_ARCH__
  return atomicXor(CudaWord(word), bits);
#else
  return __atomic_fetch_xor(word, bits, __ATOMIC_RELAXED);
#endif
}

// These two take and give back a lock, and order the accesses between them.
HASHERY_HOST_DEVICE uint64_t ExchangeAcquire(uint64_t* word, uint64_t value) {
#ifdef __CUDA_ARCH__
  const uint64_t before = atomicExch(CudaWord(word), value);
  __threadfence();
  return before;
#else
  return __atomic_exchange_n(word, value, __ATOMIC_ACQUIRE);
#endif
}

HASHERY_HOST_DEVICE void StoreRelease(uint64_t* word, uint64_t value) {
#ifdef __CUDA_ARCH__
  __threadfence();
  atomicExch(CudaWord(word), value);
#else
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

}  // namespace hashery
