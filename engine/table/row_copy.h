#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "engine/core/host_device.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/device/cache.h"
#include "engine/device/tile.h"

namespace hashery {

// Copies values between two packed arrays, in the widest pieces that their size and both addresses
// allow.
class RowCopy {
 public:
  RowCopy(void* to, const void* from, int64_t bytes)
      : to_(static_cast<std::byte*>(to)),
        from_(static_cast<const std::byte*>(from)),
        bytes_(static_cast<int>(bytes)),
        width_(std::min(CommonAlignment(16, bytes, to), CommonAlignment(16, bytes, from))) {}

  int64_t pieces() const { return bytes_ / width_; }
  void PrefetchSource(int64_t row) const { PrefetchToCache(from_ + row * bytes_); }
  void PrefetchTarget(int64_t row) const { PrefetchToCache(to_ + row * bytes_); }

  // Writes zeros if there is no source array or `from_row` is negative.
  HASHERY_HOST_DEVICE void operator()(int64_t to_row, int64_t from_row,
                                      [[maybe_unused]] const Tile& tile) const {
    std::byte* to = to_ + to_row * bytes_;
    const std::byte* from = from_ == nullptr || from_row < 0 ? nullptr : from_ + from_row * bytes_;
#ifdef __CUDA_ARCH__
    if (width_ == 16) return CopyPieces<uint4>(to, from, tile);
    if (width_ == 8) return CopyPieces<uint64_t>(to, from, tile);
    if (width_ == 4) return CopyPieces<uint32_t>(to, from, tile);
    if (width_ == 2) return CopyPieces<uint16_t>(to, from, tile);
    CopyPieces<uint8_t>(to, from, tile);
#else
    // A constant size becomes one move instead of a call.
    if (bytes_ == 8) return CopyBytes(to, from, 8);
    if (bytes_ == 4) return CopyBytes(to, from, 4);
    CopyBytes(to, from, bytes_);
#endif
  }

 private:
  template <typename Piece>
  HASHERY_HOST_DEVICE void CopyPieces(std::byte* to, const std::byte* from,
                                      const Tile& tile) const {
    const int count = bytes_ / static_cast<int>(sizeof(Piece));
    for (int j = tile.thread; j < count; j += tile.size) {
      reinterpret_cast<Piece*>(to)[j] =
          from == nullptr ? Piece{} : reinterpret_cast<const Piece*>(from)[j];
    }
  }

  HASHERY_HOST_DEVICE static void CopyBytes(std::byte* to, const std::byte* from, size_t bytes) {
    if (from == nullptr) {
      std::memset(to, 0, bytes);
    } else {
      std::memcpy(to, from, bytes);
    }
  }

  std::byte* to_;
  const std::byte* from_;
  int bytes_;
  int width_;
};

}  // namespace hashery
