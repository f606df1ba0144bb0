#include "client/formats/lzf_stream.h"

#include <algorithm>

// A run starts with the byte LLLDDDDD. If L is 0, D + 1 literal bytes follow. Otherwise it repeats
// L + 2 earlier bytes: an L of 7 is raised by the next byte, and the one after that is the low half
// of the distance less 1, whose high bits are D.

namespace hashery::formats {
namespace {

constexpr size_t kFarthestReference = 1 << 13;

absl::Status Damaged() { return InvalidArgument("the compressed data is damaged"); }

}  // namespace

absl::Status LzfStream::Read(std::span<char> out) {
  while (!out.empty()) {
    if (handed_ == expanded_.size()) HASHERY_RETURN_IF_ERROR(Refill());
    const size_t count = expanded_.copy(out.data(), out.size(), handed_);
    handed_ += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status LzfStream::Skip(int64_t count) {
  while (count > 0) {
    if (handed_ == expanded_.size()) HASHERY_RETURN_IF_ERROR(Refill());
    const size_t step = std::min<size_t>(count, expanded_.size() - handed_);
    handed_ += step;
    count -= static_cast<int64_t>(step);
  }
  return absl::OkStatus();
}

absl::Status LzfStream::Refill() {
  expanded_.erase(0, handed_ - std::min(handed_, kFarthestReference));
  handed_ = expanded_.size();
  do {
    HASHERY_RETURN_IF_ERROR(ExpandRun());
  } while (input_.remaining() > 0 && expanded_.size() < 2 * kFarthestReference);
  return absl::OkStatus();
}

absl::Status LzfStream::ExpandRun() {
  if (input_.remaining() < 2) return Damaged();
  char first = 0;
  HASHERY_RETURN_IF_ERROR(input_.Read({&first, 1}));
  size_t length = static_cast<uint8_t>(first) >> 5;
  const size_t low_bits = first & 0x1f;
  const size_t start = expanded_.size();
  const size_t following = length == 0 ? low_bits + 1 : (length == 7 ? 2 : 1);
  if (static_cast<int64_t>(following) > input_.remaining()) return Damaged();
  expanded_.resize(start + following);
  HASHERY_RETURN_IF_ERROR(input_.Read({&expanded_[start], following}));
  if (length == 0) return absl::OkStatus();

  if (length == 7) length += static_cast<uint8_t>(expanded_[start]);
  const size_t distance = (low_bits << 8 | static_cast<uint8_t>(expanded_.back())) + 1;
  if (distance > start) return Damaged();
  expanded_.resize(start + length + 2);
  // Byte by byte, since a run may repeat its own beginning.
  for (size_t i = start; i < expanded_.size(); ++i) expanded_[i] = expanded_[i - distance];
  return absl::OkStatus();
}

}  // namespace hashery::formats
