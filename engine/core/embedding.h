#pragma once

// What a lookup and an update of embeddings take beside their tensors. docs/embeddings.md defines
// each rule.
//
//   const UpdateRule rule = Adam{.lr = 0.001, .weight_decay = 0.01};

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/core/table_spec.h"

namespace hashery {

inline constexpr absl::string_view kEmbeddingColumn = "embedding";

// The numbers are those of hashery.v1.PoolMode.
enum class PoolMode : uint8_t { kSum = 1, kMean };

struct Sgd {
  double lr = 0;
  double weight_decay = 0;
};
struct Adagrad {
  double lr = 0;
  double eps = 1e-10;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
};
struct RowWiseAdagrad {
  double lr = 0;
  double eps = 1e-10;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
};
struct Adam {
  double lr = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};
using UpdateRule = std::variant<Sgd, Adagrad, RowWiseAdagrad, Adam>;

absl::Status Validate(const UpdateRule& rule);

// A state column's name is that of its vectors, and then one of the rule's endings.
std::span<const absl::string_view> StateEndings(const UpdateRule& rule);
bool HasStateName(const ColumnSpec& column, const ColumnSpec& vectors, absl::string_view ending);
// Whether `state` holds what any rule keeps for `vectors`.
bool IsStateOf(const ColumnSpec& state, const ColumnSpec& vectors);
// The columns in which the rule keeps its state for `vectors`.
std::vector<ColumnSpec> StateColumns(const UpdateRule& rule, const ColumnSpec& vectors);

// The table's columns once one of them has moved, and unless `leave_state`, its optimizer's state.
absl::StatusOr<std::vector<ColumnSpec>> ColumnsAfterMove(const TableSpec& table,
                                                         absl::string_view name, Placement to,
                                                         bool leave_state);

}  // namespace hashery
