#pragma once

#include <cstddef>
#include <cstring>

#include "engine/core/host_device.h"

// Bytes of any type, moved as one word. The address is aligned for the word.

namespace hashery {

template <typename Word>
HASHERY_HOST_DEVICE Word LoadAs(const std::byte* from) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const Word*>(from);
#else
  Word word;
  std::memcpy(&word, from, sizeof(Word));
  return word;
#endif
}

template <typename Word>
HASHERY_HOST_DEVICE void StoreAs(std::byte* to, const Word& word) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Word*>(to) = word;
#else
  std::memcpy(to, &word, sizeof(Word));
#endif
}

}  // namespace hashery
