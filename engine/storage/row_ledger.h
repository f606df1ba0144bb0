#pragma once

#include "engine/core/internal/row_layout.h"
#include "engine/storage/change.h"

namespace hashery {

// Follows which rows are live through a session's effects, on the host. It refuses any effect that
// a table could not have had, so that no file can make a device write out of bounds.
class RowLedger {
 public:
  explicit RowLedger(const TableSpec& spec) : reuse_rows_(spec.reuse_rows) {
    layout_.index = spec.index;
    layout_.history = ChangeHistory(spec.key.bytes());
  }

  absl::Status Apply(const Effect& effect);

  const RowLayout& layout() const { return layout_; }

 private:
  absl::Status Follow(const effect::Release& release);
  absl::Status Follow(const effect::Take& take);
  absl::Status Follow(const effect::Extend& extend);
  absl::Status Follow(const effect::Write& write) const;
  absl::Status Follow(const effect::Truncate& truncate);
  absl::Status Follow(const effect::Clear& clear);
  absl::Status Follow(const effect::SetTotals& totals);
  absl::Status Follow(const effect::SetIndex& set);
  static absl::Status Follow(const effect::Remember& /*remember*/) { return absl::OkStatus(); }
  static absl::Status Follow(const effect::SetVersion& /*set*/) { return absl::OkStatus(); }
  static absl::Status Follow(const effect::SetSteps& /*set*/) { return absl::OkStatus(); }
  static absl::Status Follow(const effect::SetFrozen& /*set*/) { return absl::OkStatus(); }
  absl::Status Follow(const effect::SetColumns& set);
  absl::Status Follow(const effect::Note& note) { return layout_.history.Add(note, layout_.end); }
  static absl::Status Follow(const effect::ChangeCandidates& /*change*/) {
    return absl::OkStatus();
  }
  absl::Status Follow(const effect::SetClock& set);

  // Returns whether the row is erased now.
  bool FlipErased(uint32_t row);

  bool reuse_rows_;
  RowLayout layout_;
};

}  // namespace hashery
