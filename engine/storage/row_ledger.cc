#include "engine/storage/row_ledger.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery {

absl::Status RowLedger::Apply(const Effect& effect) {
  return std::visit([this](const auto& each) { return this->Follow(each); }, effect);
}

bool RowLedger::FlipErased(uint32_t row) {
  std::vector<uint32_t>& bits = layout_.erased_bits;
  if (row / 32 >= bits.size()) bits.resize(row / 32 + 1);
  const uint32_t bit = uint32_t{1} << row % 32;
  return ((bits[row / 32] ^= bit) & bit) != 0;
}

absl::Status RowLedger::Follow(const effect::Release& release) {
  const int64_t count = std::ssize(release.rows) / int64_t{sizeof(uint32_t)};
  for (int64_t i = 0; i < count; ++i) {
    const auto row = NumberAt<uint32_t>(release.rows, i);
    if (row >= layout_.end || !FlipErased(row)) {
      return InvalidArgument("it erases row ", row, ", which is not live");
    }
    if (reuse_rows_) layout_.free_rows.push_back(row);
  }
  layout_.size -= count;
  return absl::OkStatus();
}

absl::Status RowLedger::Follow(const effect::Take& take) {
  int64_t left = take.count;
  for (; left > 0 && !layout_.free_rows.empty(); --left, ++layout_.size) {
    FlipErased(layout_.free_rows.back());
    layout_.free_rows.pop_back();
  }
  return Follow(effect::Extend{layout_.end + left});
}

absl::Status RowLedger::Follow(const effect::Extend& extend) {
  if (extend.end < layout_.end || extend.end > kMaxRows) {
    return InvalidArgument("it extends ", layout_.end, " rows to ", extend.end);
  }
  layout_.size += extend.end - layout_.end;
  layout_.end = extend.end;
  return absl::OkStatus();
}

// A snapshot reads a row some time after its start, so the row need not be live here.
absl::Status RowLedger::Follow(const effect::Write& write) const {
  int64_t end = write.first + write.count;
  if (write.first == effect::Write::kListed) {
    uint32_t highest = 0;
    for (int64_t i = 0; i < write.count; ++i) {
      highest = std::max(highest, NumberAt<uint32_t>(write.rows, i));
    }
    end = write.count == 0 ? 0 : int64_t{highest} + 1;
  }
  if (end <= layout_.end) return absl::OkStatus();
  return InvalidArgument("it writes row ", end - 1, " of ", layout_.end);
}

absl::Status RowLedger::Follow(const effect::Truncate& truncate) {
  const auto is_dropped = [&](uint32_t row) { return row >= truncate.end; };
  if (std::ranges::count_if(layout_.free_rows, is_dropped) != layout_.end - truncate.end) {
    return InvalidArgument("it cuts ", layout_.end, " rows to ", truncate.end, ", with live ones");
  }
  for (const uint32_t row : layout_.free_rows) {
    if (is_dropped(row)) FlipErased(row);
  }
  std::erase_if(layout_.free_rows, is_dropped);
  layout_.end = truncate.end;
  return absl::OkStatus();
}

absl::Status RowLedger::Follow(const effect::Clear& /*clear*/) {
  layout_ = {.index = layout_.index,
             .evicted = layout_.evicted,
             .expired = layout_.expired,
             .history = std::move(layout_.history)};
  return absl::OkStatus();
}

absl::Status RowLedger::Follow(const effect::SetTotals& totals) {
  layout_.evicted = totals.evicted;
  layout_.expired = totals.expired;
  return absl::OkStatus();
}

absl::Status RowLedger::Follow(const effect::SetClock& set) {
  layout_.frequency_clock = set.clock;
  return absl::OkStatus();
}

absl::Status RowLedger::Follow(const effect::SetIndex& set) {
  layout_.index = set.index;
  return absl::OkStatus();
}

absl::Status RowLedger::Follow(const effect::SetColumns& set) {
  layout_.history.KeepColumns(set.columns);
  return absl::OkStatus();
}

}  // namespace hashery
