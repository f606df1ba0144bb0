#include "engine/core/embedding.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string>

#include "absl/strings/strip.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();

absl::Status ValidateAtLeast(absl::string_view field, double value, double least) {
  if (value >= least && value <= kLargestFloat) return absl::OkStatus();
  return InvalidArgument(field, ": got ", value, ", expected a finite float32 of at least ", least);
}

absl::Status ValidateBeta(absl::string_view field, double beta) {
  if (beta >= 0 && beta < 1) return absl::OkStatus();
  return InvalidArgument(field, ": got ", beta, ", expected at least 0 and below 1");
}

constexpr std::array<absl::string_view, 4> kStateEndings = {".sum", ".row_sum", ".exp_avg",
                                                            ".exp_avg_sq"};

}  // namespace

absl::Status Validate(const UpdateRule& rule) {
  return std::visit(
      [](const auto& each) {
        absl::Status status = ValidateAtLeast("lr", each.lr, 0);
        status.Update(ValidateAtLeast("weight_decay", each.weight_decay, 0));
        // With no eps, a gradient of zero would give 0 / 0.
        if constexpr (requires { each.eps; }) {
          status.Update(ValidateAtLeast("eps", each.eps, std::numeric_limits<float>::min()));
        }
        if constexpr (requires { each.initial_accumulator_value; }) {
          status.Update(
              ValidateAtLeast("initial_accumulator_value", each.initial_accumulator_value, 0));
        }
        if constexpr (requires { each.beta1; }) {
          status.Update(ValidateBeta("beta1", each.beta1));
          status.Update(ValidateBeta("beta2", each.beta2));
        }
        return status;
      },
      rule);
}

std::span<const absl::string_view> StateEndings(const UpdateRule& rule) {
  const std::span all(kStateEndings);
  if (std::holds_alternative<Adagrad>(rule)) return all.subspan(0, 1);
  if (std::holds_alternative<RowWiseAdagrad>(rule)) return all.subspan(1, 1);
  return all.subspan(2, std::holds_alternative<Adam>(rule) ? 2 : 0);
}

bool HasStateName(const ColumnSpec& column, const ColumnSpec& vectors, absl::string_view ending) {
  absl::string_view name = column.name;
  return absl::ConsumePrefix(&name, vectors.name) && name == ending;
}

absl::StatusOr<std::vector<ColumnSpec>> ColumnsAfterMove(const TableSpec& table,
                                                         absl::string_view name, Placement to,
                                                         bool leave_state) {
  HASHERY_ASSIGN_OR_RETURN(const int number, table.FindColumn(name));
  std::vector<ColumnSpec> columns = table.columns;
  columns[number].placement = to;
  for (ColumnSpec& column : columns) {
    if (!leave_state && IsStateOf(column, table.columns[number])) column.placement = to;
  }
  return columns;
}

bool IsStateOf(const ColumnSpec& state, const ColumnSpec& vectors) {
  return state.is_state && std::ranges::any_of(kStateEndings, [&](absl::string_view ending) {
           return HasStateName(state, vectors, ending);
         });
}

std::vector<ColumnSpec> StateColumns(const UpdateRule& rule, const ColumnSpec& vectors) {
  std::array<float, 1> start{};
  std::visit(
      [&](const auto& each) {
        if constexpr (requires { each.initial_accumulator_value; }) {
          start[0] = static_cast<float>(each.initial_accumulator_value);
        }
      },
      rule);
  std::vector<ColumnSpec> columns;
  for (const absl::string_view ending : StateEndings(rule)) {
    ColumnSpec& state = columns.emplace_back(ColumnSpec{.name = absl::StrCat(vectors.name, ending),
                                                        .type = {DType::kFloat32},
                                                        .is_added = true,
                                                        .is_state = true,
                                                        .placement = vectors.placement});
    if (!std::holds_alternative<RowWiseAdagrad>(rule)) state.type.shape = vectors.type.shape;
    if (start[0] == 0) continue;
    state.default_value = Tensor::CopyOf({{DType::kFloat32}, std::as_bytes(std::span(start))});
  }
  return columns;
}

}  // namespace hashery
