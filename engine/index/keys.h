#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/core/hash.h"
#include "engine/core/host_device.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/index/words.h"

// Applies a method's KeyLoops to the next loop. The compiler ignores a factor of 0, and would warn.
#ifdef __CUDA_ARCH__
#pragma nv_diag_suppress 20168
#define HASHERY_KEY_LOOP _Pragma("unroll (kLoops == KeyLoops::kRolled ? 1 : 0)")
#else
#define HASHERY_KEY_LOOP
#endif

namespace hashery {

// What an index keeps of a key. For keys of up to kExactBytes it is one-to-one, so comparing
// fingerprints is comparing keys. For longer ones it is a tag, and a match is confirmed in the
// rows.
struct Fingerprint {
  static constexpr int kExactBytes = 12;

  uint64_t hash;
  uint32_t rest;

  // For a key of up to 8 bytes, the hash is all there is to it.
  HASHERY_HOST_DEVICE static uint64_t HashOfShortKey(uint64_t word, uint64_t seed) {
    return Mix(seed ^ word);
  }
  HASHERY_HOST_DEVICE static Fingerprint OfShortKey(uint64_t hash) {
    return {hash, static_cast<uint32_t>(hash)};
  }

  HASHERY_HOST_DEVICE bool operator==(const Fingerprint& other) const {
    return hash == other.hash && rest == other.rest;
  }
};

// How a GPU runs the loops over a key's bytes. Finds are faster with them unrolled. A claim has
// only short keys, and is faster with the registers that rolled loops leave it.
enum class KeyLoops : uint8_t { kUnrolled, kRolled };

// Packed keys in device memory, as plain bytes. The branches on their width go the same way for
// every element, and so cost nothing beside a random read.
class Keys {
 public:
  Keys() = default;
  Keys(const void* data, int bytes)
      : data_(static_cast<const std::byte*>(data)),
        bytes_(bytes),
        alignment_(CommonAlignment(8, bytes, data)) {}

  HASHERY_HOST_DEVICE const std::byte* data() const { return data_; }
  HASHERY_HOST_DEVICE int bytes() const { return bytes_; }
  HASHERY_HOST_DEVICE bool have_exact_fingerprints() const {
    return bytes_ <= Fingerprint::kExactBytes;
  }

  template <KeyLoops kLoops = KeyLoops::kUnrolled>
  HASHERY_HOST_DEVICE Fingerprint FingerprintOf(int64_t i, uint64_t seed) const {
    if (bytes_ == 8 && alignment_ == 8) {
      return Fingerprint::OfShortKey(
          Fingerprint::HashOfShortKey(LoadAs<uint64_t>(data_ + 8 * i), seed));
    }
    uint64_t later_word = 0;
    HASHERY_KEY_LOOP
    for (int offset = (bytes_ - 1) & ~7; offset > 0; offset -= 8) {
      later_word = Word<kLoops>(i, offset);
      seed = Mix(seed ^ later_word);
    }
    const uint64_t hash = Fingerprint::HashOfShortKey(Word<kLoops>(i, 0), seed);
    return {hash, static_cast<uint32_t>(hash ^ later_word)};
  }

  template <KeyLoops kLoops = KeyLoops::kUnrolled>
  HASHERY_HOST_DEVICE bool Equal(int64_t i, const Keys& others, int64_t j) const {
    HASHERY_KEY_LOOP
    for (int offset = 0; offset < bytes_; offset += 8) {
      if (Word<kLoops>(i, offset) != others.Word<kLoops>(j, offset)) return false;
    }
    return true;
  }

  // Copies key i to place j of a packed array, which is aligned to 8 bytes.
  template <KeyLoops kLoops = KeyLoops::kUnrolled>
  HASHERY_HOST_DEVICE void CopyTo(int64_t i, std::byte* array, int64_t j) const {
    std::byte* const to = array + j * bytes_;
    if (alignment_ == 4) {
      HASHERY_KEY_LOOP
      for (int offset = 0; offset < bytes_; offset += 4) {
        StoreAs(to + offset, LoadAs<uint32_t>(data_ + i * bytes_ + offset));
      }
      return;
    }
    if (bytes_ % 8 != 0) {
      HASHERY_KEY_LOOP
      for (int k = 0; k < bytes_; ++k) to[k] = data_[i * bytes_ + k];
      return;
    }
    HASHERY_KEY_LOOP
    for (int offset = 0; offset < bytes_; offset += 8) {
      StoreAs(to + offset, Word<kLoops>(i, offset));
    }
  }

  // Eight bytes of key i, with zeros past its end.
  template <KeyLoops kLoops = KeyLoops::kUnrolled>
  HASHERY_HOST_DEVICE uint64_t Word(int64_t i, int offset) const {
    const std::byte* from = data_ + i * bytes_ + offset;
    const int left = bytes_ - offset;
    if (alignment_ == 8) return LoadAs<uint64_t>(from);
    if (alignment_ == 4)
      return LoadAs<uint32_t>(from) | (left > 4 ? uint64_t{LoadAs<uint32_t>(from + 4)} << 32 : 0);
    uint64_t word = 0;
    HASHERY_KEY_LOOP
    for (int k = 0; k < 8 && k < left; ++k) word |= uint64_t{LoadAs<uint8_t>(from + k)} << (8 * k);
    return word;
  }

 private:
  const std::byte* data_ = nullptr;
  int bytes_ = 0;
  int alignment_ = 0;
};

}  // namespace hashery
