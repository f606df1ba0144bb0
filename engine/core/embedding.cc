#include "engine/core/embedding.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string>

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

ColumnSpec StateColumn(const ColumnSpec& vectors, absl::string_view ending, Shape shape,
                       double initial_value = 0) {
  ColumnSpec state{.name = absl::StrCat(vectors.name, ending),
                   .type = {DType::kFloat32, std::move(shape)},
                   .is_added = true,
                   .is_state = true};
  if (const std::array number = {static_cast<float>(initial_value)}; number[0] != 0) {
    state.default_value = Tensor::CopyOf({{DType::kFloat32}, std::as_bytes(std::span(number))});
  }
  return state;
}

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

bool IsStateOf(const ColumnSpec& state, const ColumnSpec& vectors) {
  const std::array<UpdateRule, 3> rules = {Adagrad(), RowWiseAdagrad(), Adam()};
  return state.is_state && std::ranges::any_of(rules, [&](const UpdateRule& rule) {
           return std::ranges::count(StateColumns(rule, vectors), state.name, &ColumnSpec::name) >
                  0;
         });
}

std::vector<ColumnSpec> StateColumns(const UpdateRule& rule, const ColumnSpec& vectors) {
  const Shape& shape = vectors.type.shape;
  if (const auto* adagrad = std::get_if<Adagrad>(&rule)) {
    return {StateColumn(vectors, ".sum", shape, adagrad->initial_accumulator_value)};
  }
  if (const auto* row_wise = std::get_if<RowWiseAdagrad>(&rule)) {
    return {StateColumn(vectors, ".row_sum", {}, row_wise->initial_accumulator_value)};
  }
  if (std::holds_alternative<Sgd>(rule)) return {};
  return {StateColumn(vectors, ".exp_avg", shape), StateColumn(vectors, ".exp_avg_sq", shape)};
}

}  // namespace hashery
