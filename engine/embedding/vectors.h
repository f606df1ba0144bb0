#pragma once

// Reading and writing arrays of vectors. A thread handles a piece of four numbers at a time, as
// float32, and the threads of a tile share out a vector's pieces.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "engine/core/dtype.h"
#include "engine/core/internal/float16.h"
#include "engine/device/cache.h"
#include "engine/device/tile.h"

namespace hashery::embedding {

inline constexpr int kPieceNumbers = 4;

template <typename Number>
struct alignas(kPieceNumbers * sizeof(Number)) PieceOf {
  HASHERY_HOST_DEVICE Number& operator[](int k) { return numbers[k]; }
  HASHERY_HOST_DEVICE Number operator[](int k) const { return numbers[k]; }

  Number numbers[kPieceNumbers];
};
// Past the end of its vector, a piece holds zeros.
using Piece = PieceOf<float>;

// Gives the piece whose number k is number(k).
template <typename Number>
HASHERY_HOST_DEVICE auto MakePiece(const Number& number) {
  return PieceOf<decltype(number(0))>{{number(0), number(1), number(2), number(3)}};
}

HASHERY_HOST_DEVICE Piece AddScaled(const Piece& sum, float factor, const Piece& term) {
  return MakePiece([&](int k) { return sum[k] + factor * term[k]; });
}

HASHERY_HOST_DEVICE float Widen(float number) { return number; }
HASHERY_HOST_DEVICE float Widen(Bfloat16 number) { return number.ToFloat(); }
HASHERY_HOST_DEVICE float Widen(Float16 number) {
#ifdef __CUDA_ARCH__
  // This differs from ToFloat only in which NaN it gives, and every store makes all NaNs alike.
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(number.bits));
  return wide;
#else
  return number.ToFloat();
#endif
}
template <typename Number>
HASHERY_HOST_DEVICE Piece Widen(const PieceOf<Number>& piece) {
  return MakePiece([&](int k) { return Widen(piece[k]); });
}

template <typename Number>
HASHERY_HOST_DEVICE Number Narrow(float number) {
  if constexpr (std::is_same_v<Number, float>) {
    return WithOneNan(number);
  } else {
    return Number::From(number);
  }
}

// Calls work(Number()) for the type of a dtype that vectors may have.
template <typename Work>
HASHERY_HOST_DEVICE auto WithNumberType(DType dtype, const Work& work) {
  if (dtype == DType::kFloat32) return work(float());
  if (dtype == DType::kBfloat16) return work(Bfloat16());
  return work(Float16());
}

// A packed array of vectors in device memory.
class Vectors {
 public:
  Vectors() = default;
  Vectors(const void* data, DType dtype, int64_t width)
      : data_(const_cast<void*>(data)),  // NOLINT(cppcoreguidelines-pro-type-const-cast)
        width_(static_cast<int>(width)),
        pieces_(static_cast<int>(CeilDiv(width, kPieceNumbers))),
        dtype_(dtype),
        has_whole_pieces_(width % kPieceNumbers == 0 &&
                          reinterpret_cast<uintptr_t>(data) % (kPieceNumbers * ByteWidth(dtype)) ==
                              0) {}

  // A table's column of float32 with the width of this one, which is a table's column too.
  HASHERY_HOST_DEVICE Vectors OfFloatsAt(float* data) const {
    Vectors floats = *this;
    floats.data_ = data;
    floats.dtype_ = DType::kFloat32;
    return floats;
  }

  HASHERY_HOST_DEVICE DType dtype() const { return dtype_; }
  HASHERY_HOST_DEVICE int width() const { return width_; }
  HASHERY_HOST_DEVICE int pieces() const { return pieces_; }

  // Asks the cache for a vector, or the start of a long one.
  HASHERY_HOST_DEVICE void Prefetch(uint32_t vector, const Tile& tile = {}) const {
    constexpr int kMostBytes = 512;
    const int bytes = width_ * (dtype_ == DType::kFloat32 ? 4 : 2);
    const int step = tile.size == 1 ? 64 : 32;  // What a CPU and a GPU fetch at once.
    const auto* start = static_cast<const std::byte*>(data_) + Place(vector, bytes, 0);
    for (int at = tile.thread * step; at < bytes && at < kMostBytes; at += tile.size * step) {
      PrefetchToCache(start + at);
    }
  }

  // Calls work(read), where read(vector, piece) gives a piece that still needs Widen. A loop in
  // `work` then has no branch on the dtype, and so can start several reads before it uses one.
  template <typename Work>
  HASHERY_HOST_DEVICE auto WithReader(const Work& work) const {
    if (!has_whole_pieces_) {
      return work([this](uint32_t vector, int piece) { return ReadByNumber(vector, piece); });
    }
    return WithNumberType(dtype_, [&](auto type) {
      const auto* all = static_cast<const PieceOf<decltype(type)>*>(data_);
      return work([all, count = pieces()](uint32_t vector, int piece) {
        return all[Place(vector, count, piece)];
      });
    });
  }

  HASHERY_HOST_DEVICE Piece Read(uint32_t vector, int piece) const {
    return WithReader([&](const auto& read) { return Widen(read(vector, piece)); });
  }

  // Rounds to the nearest.
  HASHERY_HOST_DEVICE void Write(uint32_t vector, int piece, const Piece& numbers) const {
    WithNumberType(dtype_, [&](auto type) {
      using Number = decltype(type);
      const auto narrow = MakePiece([&](int k) { return Narrow<Number>(numbers[k]); });
      Number* const to = static_cast<Number*>(data_) + Place(vector, width_, piece * kPieceNumbers);
      if (has_whole_pieces_) {
        *reinterpret_cast<PieceOf<Number>*>(to) = narrow;
        return;
      }
      HASHERY_UNROLL
      for (int k = 0; k < kPieceNumbers; ++k) {
        if (piece * kPieceNumbers + k < width_) to[k] = narrow[k];
      }
    });
  }

 private:
  // In unsigned 32-bit operands, which a GPU multiplies and adds in one instruction.
  HASHERY_HOST_DEVICE static uint64_t Place(uint32_t vector, uint32_t length, uint32_t within) {
    return uint64_t{vector} * length + within;
  }

  HASHERY_HOST_DEVICE Piece ReadByNumber(uint32_t vector, int piece) const {
    return WithNumberType(dtype_, [&](auto type) {
      const auto* from = static_cast<const decltype(type)*>(data_) + Place(vector, width_, 0);
      return MakePiece([&](int k) {
        const int at = piece * kPieceNumbers + k;
        return at < width_ ? Widen(from[at]) : 0.0F;
      });
    });
  }

  void* data_ = nullptr;
  int width_ = 0;
  int pieces_ = 0;
  DType dtype_ = DType::kFloat32;
  bool has_whole_pieces_ = false;  // Whether each piece can be moved in one aligned access.
};

}  // namespace hashery::embedding
