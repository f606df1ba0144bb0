#pragma once

// A reader's lookups. Each is one step that finds its keys and reads their values, with no scratch
// memory and nothing to tell the host, so that it is one launch and a CUDA graph can hold it. The
// search, the defaults and the sums are those of the server's steps.

#include <array>
#include <cstdint>

#include "engine/embedding/pool_steps.h"
#include "engine/table/row_copy.h"

namespace hashery::mapped {

struct KeySearch {
  void Prefetch(int64_t i) const { index.Prefetch(keys, i); }
  // A row, kNoRow or kLeftOut.
  HASHERY_HOST_DEVICE int32_t RowOf(int64_t i) const {
    const bool is_padding = has_padding_key && keys.Word(i, 0) == padding_key[0] &&
                            (keys.bytes() <= 8 || keys.Word(i, 8) == padding_key[1]);
    return is_padding ? embedding::kLeftOut : static_cast<int32_t>(index.RowOf(keys, i, stored));
  }

  IndexProbe index;
  Keys stored;
  Keys keys;
  std::array<uint64_t, 2> padding_key{};
  bool has_padding_key = false;
};

HASHERY_HOST_DEVICE bool IsZero(const table_steps::DefaultValue& value) {
  return value.kind == table_steps::DefaultValue::Kind::kConstant && value.bits == 0;
}

// An element is a key. As in pool_steps.h, each step has a quicker form for defaults of zero.
template <bool kNeedsDefaults>
struct FindValues {
  static constexpr int kMostColumns = 8;

  struct Column {
    RowCopy copy{nullptr, nullptr, 1};
    void* output = nullptr;
    table_steps::DefaultValue default_value{};
  };

  void Prefetch(int64_t i) const { search.Prefetch(i); }
  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    const int32_t row = search.RowOf(i);
    if (tile.thread == 0 && rows != nullptr) rows[i] = row;
    if (tile.thread == 0 && found != nullptr) found[i] = row >= 0;
    for (int k = 0; k < column_count; ++k) {
      const Column& column = columns[k];
      if (kNeedsDefaults && row < 0 && !IsZero(column.default_value)) {
        column.default_value.Write(column.output, i, search.keys, i, tile);
      } else {
        column.copy(i, row, tile);
      }
    }
  }

  KeySearch search;
  int64_t* rows = nullptr;
  bool* found = nullptr;
  int column_count = 0;
  std::array<Column, kMostColumns> columns{};
};

// The rows of some neighbouring keys. A tile's threads each search for a few, and all read them
// all.
class RowWindow {
 public:
  static constexpr int kThreadsInBlock = 256;

#ifdef __CUDA_ARCH__
  __device__ __forceinline__ explicit RowWindow(const Tile& tile) : tile_(tile) {
    __shared__ int32_t rows_of_block[kThreadsInBlock * embedding::kVectorsAtOnce];
    rows_ = rows_of_block + (threadIdx.x - tile.thread) * embedding::kVectorsAtOnce;
  }
  __device__ __forceinline__ uint32_t capacity() const {
    return tile_.size * embedding::kVectorsAtOnce;
  }
#else
  HASHERY_HOST_DEVICE explicit RowWindow(const Tile& tile) : tile_(tile) {}
  HASHERY_HOST_DEVICE static uint32_t capacity() { return kCapacityOnCpu; }
#endif

  // Every thread of the tile calls this together.
  HASHERY_HOST_DEVICE void Fill(const KeySearch& search, uint32_t first, uint32_t count) {
    AwaitOtherThreads();
    for (uint32_t k = tile_.thread; k < count; k += tile_.size) rows_[k] = search.RowOf(first + k);
    AwaitOtherThreads();
  }
  HASHERY_HOST_DEVICE const int32_t* rows() const { return rows_; }

 private:
  HASHERY_HOST_DEVICE void AwaitOtherThreads() const {
#ifdef __CUDA_ARCH__
    __syncwarp(~0U >> (Tile::kLargest - tile_.size) << (threadIdx.x % 32 - tile_.thread));
#endif
  }

  Tile tile_;
#ifdef __CUDA_ARCH__
  int32_t* rows_;
#else
  static constexpr uint32_t kCapacityOnCpu = 256;
  int32_t rows_[kCapacityOnCpu];
#endif
};

// For lookups in which each key is a bag. An element is kVectorsAtOnce keys.
template <bool kNeedsDefaults>
struct GatherVectors {
  void Prefetch(int64_t element) const {
    const int64_t first = element * embedding::kVectorsAtOnce;
    for (int64_t i = first; i < first + embedding::kVectorsAtOnce && i < part.key_count; ++i) {
      search.Prefetch(i);
    }
  }

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    constexpr uint32_t kMost = embedding::kVectorsAtOnce;
    const auto first = static_cast<uint32_t>(element * kMost);
    RowWindow window(tile);
    window.Fill(search, first, part.key_count - first < kMost ? part.key_count - first : kMost);
    part.Gather<kNeedsDefaults>(window.rows(), first, tile);
  }

  KeySearch search;
  embedding::PoolPart part;
};

// Where bags start and end, by splits that nobody has checked.
struct BagBounds {
  struct Range {
    uint32_t first;
    uint32_t end;
    bool is_valid;
  };

  // A bag whose splits do not rise from 0 to the number of keys is empty, and not valid.
  HASHERY_HOST_DEVICE Range operator[](int64_t bag) const {
    const bool is_last = bag + 1 == bag_count;
    const int64_t first = SplitAt(bag);
    const int64_t end = is_last && lacks_last_split ? key_count : SplitAt(bag + 1);
    if (first < 0 || end < first || end > key_count || (bag == 0 && first != 0) ||
        (is_last && end != key_count)) {
      return {0, 0, false};
    }
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(end), true};
  }

  HASHERY_HOST_DEVICE int64_t SplitAt(int64_t i) const {
    if (splits == nullptr) return i * bag_length;
    return is_int64 ? static_cast<const int64_t*>(splits)[i]
                    : static_cast<const int32_t*>(splits)[i];
  }

  const void* splits;
  int64_t bag_length;  // Of every bag, if there are no splits.
  int64_t bag_count;
  int64_t key_count;
  bool is_int64;
  bool lacks_last_split;
};

// An element is a bag. One that is not valid gives NaN.
template <bool kNeedsDefaults>
struct PoolBags {
  HASHERY_HOST_DEVICE void operator()(int64_t bag, const Tile& tile) const {
    const BagBounds::Range keys = bounds[bag];
    const int pieces = part.stored.pieces();
    RowWindow window(tile);
    const bool fits_window = keys.end - keys.first <= window.capacity();
    for (int first_piece = 0; first_piece < pieces; first_piece += tile.size) {
      // A thread without a piece still helps to search.
      const int piece = first_piece + tile.thread;
      embedding::Piece sum{};
      uint32_t size = keys.end - keys.first;
      for (uint32_t first = keys.first; first < keys.end; first += window.capacity()) {
        const uint32_t count =
            keys.end - first < window.capacity() ? keys.end - first : window.capacity();
        if (first_piece == 0 || !fits_window) window.Fill(search, first, count);
        if (piece >= pieces) continue;
        part.AddVectors<kNeedsDefaults>(window.rows(), first, first + count, piece, sum);
        for (uint32_t k = 0; is_mean && search.has_padding_key && k < count; ++k) {
          size -= window.rows()[k] == embedding::kLeftOut ? 1 : 0;
        }
      }
      if (!keys.is_valid) sum = embedding::NanPiece();
      if (piece < pieces) {
        part.WriteBag(static_cast<uint32_t>(bag), piece, sum,
                      is_mean ? static_cast<float>(size) : 0);
      }
    }
  }

  KeySearch search;
  embedding::PoolPart part;
  BagBounds bounds;
  bool is_mean;
};

}  // namespace hashery::mapped
