#include "engine/index/occurrences.h"

#include <utility>

#include "engine/device/executor.h"

namespace hashery {
namespace {

constexpr int64_t kCellsPerElement = 2;

}  // namespace

absl::StatusOr<Occurrences> Occurrences::Create(Device& device, int64_t count, uint64_t seed) {
  HASHERY_ASSIGN_OR_RETURN(Buffer<uint32_t> memory,
                           device.Allocate<uint32_t>((1 + kCellsPerElement) * count));
  return Occurrences(device, count, seed, std::move(memory));
}

const uint32_t* Occurrences::Find(Which which, const Keys& keys, const int64_t* known_rows) {
  uint32_t* positions = memory_.data();
  const occurrences::Cells cells{.turns = positions + count_,
                                 .count = static_cast<uint32_t>(kCellsPerElement * count_),
                                 .last_position = count_ - 1,
                                 .from_the_end = which == Which::kLast};
  device_->Fill(cells.turns, 0xff, int64_t{cells.count} * int64_t{sizeof(uint32_t)});
  ForEach(*device_, count_, occurrences::Enter{cells, keys, seed_, known_rows, positions});
  ForEach(*device_, count_, occurrences::ReadWinners{cells, positions});
  return positions;
}

}  // namespace hashery
