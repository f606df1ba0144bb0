#pragma once

// A GPU reads its cache several times as fast as it reads its memory at random. So a batch that
// will visit most of a large array is put in an order that visits one part of the array at a time.
//
// Each element has a 64-bit key, whose top bits say which part it needs. The batch is cut into
// spans, and each span is sorted by part on its own: one pass, in which no element moves far. A
// *run* is the elements of one span for one part, and a warp takes a run.

#include <algorithm>
#include <cstdint>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/device.h"

namespace hashery {

// Below, i is a position in the batch and j one in the new order.
struct PartitionView {
  static constexpr int kSpan = 16384;
  static constexpr int kMostBits = 9;
  static constexpr int kLineBytes = 64;

  // Which of the two directions between the orders is kept.
  enum class Links : uint8_t { kOrigins, kPlaces };

  int64_t count;
  int64_t spans;
  int bits;
  Links kept;
  uint64_t* keys;    // By j.
  uint16_t* links;   // Within the span.
  uint16_t* starts;  // Of each run within its span, part after part, and then the spans' lengths.
  const std::byte* array;
  int64_t array_lines;
  int64_t lines_per_run;  // Times 2^16.

  HASHERY_HOST_DEVICE int64_t runs() const { return spans << bits; }
  HASHERY_HOST_DEVICE int64_t OriginOf(int64_t j) const { return (j & -kSpan) + links[j]; }
  HASHERY_HOST_DEVICE int64_t PlaceOf(int64_t i) const { return (i & -kSpan) + links[i]; }
};

// The memory of a PartitionView, which Partition in executor.h fills.
class Partitions {
 public:
  static constexpr int64_t kPartBytes = int64_t{8} << 20;
  // Beyond this the parts outgrow the cache.
  static constexpr int64_t kLargestArray = 2 * kPartBytes << PartitionView::kMostBits;

  // For keys that spread evenly over `array`, in its order.
  static absl::StatusOr<Partitions> Create(Device& device, int64_t count, PartitionView::Links kept,
                                           const void* array, int64_t array_bytes) {
    const int64_t spans = CeilDiv(count, PartitionView::kSpan);
    const int bits =
        std::clamp(BitWidth((array_bytes - 1) / kPartBytes), 1, PartitionView::kMostBits);
    const int64_t runs = spans << bits;
    const int64_t lines = array_bytes / PartitionView::kLineBytes;
    Partitions partitions;
    HASHERY_ASSIGN_OR_RETURN(partitions.keys_, device.Allocate<uint64_t>(count));
    HASHERY_ASSIGN_OR_RETURN(partitions.numbers_, device.Allocate<uint16_t>(count + runs + spans));
    partitions.view_ = {.count = count,
                        .spans = spans,
                        .bits = bits,
                        .kept = kept,
                        .keys = partitions.keys_.data(),
                        .links = partitions.numbers_.data(),
                        .starts = partitions.numbers_.data() + count,
                        .array = static_cast<const std::byte*>(array),
                        .array_lines = lines,
                        .lines_per_run = (lines << 16) / std::max<int64_t>(runs, 1)};
    return partitions;
  }

  const PartitionView& view() const { return view_; }

 private:
  Buffer<uint64_t> keys_;
  Buffer<uint16_t> numbers_;
  PartitionView view_{};
};

}  // namespace hashery
