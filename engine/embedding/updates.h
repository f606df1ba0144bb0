#pragma once

// Applies optimizers' rules to several tables in shared launches. All that can refuse an update
// comes before the first change.
//
//   Updates updates(device, {{users, user_gradients, DType::kFloat32, Adam{.lr = 0.001}}, ...});
//   updates.Prepare();                                    // Sums and checks. Waits for the device.
//   if (auto columns = updates.ColumnsWithState(0)) table.SetColumns(*columns, ...);  // For each.
//   updates.Apply();                                      // Cannot fail.
//   device.Wait();

#include <deque>
#include <optional>
#include <vector>

#include "engine/device/sorter.h"
#include "engine/embedding/found_keys.h"
#include "engine/embedding/sum_steps.h"
#include "engine/table/row_download.h"

namespace hashery::embedding {

struct RulePart;

struct Update {
  Bags bags;
  const void* gradients = nullptr;  // A vector for each bag, in device memory.
  DType gradient_dtype = DType::kFloat32;
  UpdateRule rule;
  double gradient_scale = 1;
};

// Checks the rule and the scale, and that the table has, or can take, the rule's state.
absl::Status CheckRule(const TableSpec& spec, const Update& update);

// Each update has passed CheckRule, and has a table of its own. The device must be waited for
// before this object is dropped.
class Updates {
 public:
  Updates(Device& device, std::vector<Update> updates)
      : device_(device), updates_(std::move(updates)) {}

  absl::Status Prepare();

  // The table's columns with those of the rule's state, if it lacks any. The caller gives them to
  // the table before Apply.
  std::optional<std::vector<ColumnSpec>> ColumnsWithState(size_t update) const;
  // The rows that Apply changes. Their list is filled by Apply.
  RowSet UpdatedRows(size_t update) const { return updated_[update]; }
  // The arrays that Apply changes, once the table has its state.
  ArraySet UpdatedArrays(size_t update) const;

  // Also counts a step of each updated column.
  void Apply();

 private:
  // The updates that share launches, and their arrays in device memory.
  struct Launch {
    Launch(Device& device, std::span<const Update> updates) : found(device), updates(updates) {}

    FoundKeys found;
    std::span<const Update> updates;
    std::vector<uint32_t> first_rows;  // Of each table, and then the end of all.
    std::optional<Sorter<uint32_t>> sorter;
    Buffer<uint32_t> bag_of;
    Buffer<Run> runs;
    Buffer<Group> groups;
    Buffer<std::byte> group_sums;
    std::vector<int64_t> group_sums_offsets;
    Buffer<uint32_t> updated_rows;
  };

  absl::Status ListRunsOf(Launch& launch);
  void CheckNumbersOf(const Launch& launch);
  absl::Status SumGroupsOf(Launch& launch);
  absl::Status TryOut(const Launch& launch);
  static Terms TermsOf(const Launch& launch, size_t update);
  static Piece* GroupSumsOf(const Launch& launch, size_t update);
  static RulePart RulePartOf(const Launch& launch, size_t update);
  template <bool kIsTrial>
  void ApplyRules(const Launch& launch);

  Device& device_;
  const std::vector<Update> updates_;
  std::deque<Launch> launches_;
  std::vector<RowSet> updated_;
};

}  // namespace hashery::embedding
