#include "engine/embedding/updates.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "engine/core/internal/names.h"
#include "engine/device/executor.h"
#include "engine/embedding/rule_steps.h"

namespace hashery::embedding {
namespace {

// Below these sizes nothing that a rule computes can overflow, so the update needs no trial. Every
// term that a rule adds to a float32 is then under half the gap between the two largest.
constexpr double kLargestSafeSum = 0x1p40;
constexpr double kLargestSafeWeight = 0x1p8;
constexpr double kLargestSafeRate = 0x1p10;
constexpr double kSmallestSafeEps = 0x1p-50;

const ColumnSpec& VectorColumn(const Bags& bags) { return bags.table->spec().columns[bags.column]; }

// A tile prefetches for all its runs. A bag's keys share a gradient, which leaves the cache room
// for more of them.
uint32_t RunsAtOnce(const Bags& bags) { return bags.row_splits == nullptr ? 4 : 8; }

constexpr int kNoColumn = -1;

// The numbers of the columns that hold the rule's state, with kNoColumn for any that the table
// lacks.
absl::InlinedVector<int, 2> StateColumnsIn(const TableSpec& spec, const Update& update) {
  absl::InlinedVector<int, 2> numbers;
  for (const absl::string_view ending : StateEndings(update.rule)) {
    const auto found = std::ranges::find_if(spec.columns, [&](const ColumnSpec& column) {
      return HasStateName(column, spec.columns[update.bags.column], ending);
    });
    numbers.push_back(found == spec.columns.end() ? kNoColumn
                                                  : static_cast<int>(found - spec.columns.begin()));
  }
  return numbers;
}

std::optional<std::vector<ColumnSpec>> WithState(const TableSpec& spec, const Update& update) {
  const auto numbers = StateColumnsIn(spec, update);
  if (std::ranges::count(numbers, kNoColumn) == 0) return std::nullopt;
  std::vector<ColumnSpec> columns = spec.columns;
  const std::vector<ColumnSpec> state = StateColumns(update.rule, columns[update.bags.column]);
  for (size_t i = 0; i < state.size(); ++i) {
    if (numbers[i] == kNoColumn) columns.push_back(state[i]);
  }
  // Adam corrects for moments that started at zero, so it must not count other rules' steps.
  if (std::holds_alternative<Adam>(update.rule)) columns[update.bags.column].steps = 0;
  return columns;
}

// By multiplication, since each library's pow rounds in its own way.
double Power(double base, int64_t exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 != 0) power *= base;
  }
  return power;
}

Rule RuleOf(const Update& update) {
  const TableSpec& spec = update.bags.table->spec();
  const std::optional<std::vector<ColumnSpec>> changed = WithState(spec, update);
  const int64_t step = (changed ? *changed : spec.columns)[update.bags.column].steps + 1;
  Rule rule{.kind = static_cast<Rule::Kind>(update.rule.index()),
            .eps = 1,
            .gradient_scale = static_cast<float>(update.gradient_scale),
            .rounding_seed = Mix(step)};
  std::visit(
      [&](const auto& each) {
        double rate = each.lr;
        if constexpr (requires { each.eps; }) rule.eps = static_cast<float>(each.eps);
        if constexpr (requires { each.initial_accumulator_value; }) {
          rule.initial_state = static_cast<float>(each.initial_accumulator_value);
        }
        if constexpr (requires { each.beta1; }) {
          rate = rate * std::sqrt(1 - Power(each.beta2, step)) / (1 - Power(each.beta1, step));
          rule.first_moment_rate = static_cast<float>(1 - each.beta1);
          rule.second_moment_rate = static_cast<float>(1 - each.beta2);
        }
        rule.rate = static_cast<float>(std::min<double>(rate, std::numeric_limits<float>::max()));
        rule.weight_decay = static_cast<float>(each.weight_decay);
      },
      update.rule);
  return rule;
}

float LargestSafeGradient(const Update& update) {
  constexpr double kSmallestCountedScale = 0x1p-60;
  const Bags& bags = update.bags;
  const double factor = std::max(std::abs(update.gradient_scale), kSmallestCountedScale) *
                        (bags.weights == nullptr ? 1 : kLargestSafeWeight);
  return static_cast<float>(kLargestSafeSum / factor / static_cast<double>(bags.key_count + 1));
}

bool NeedsTrial(const Update& update, const Report& report) {
  const Rule rule = RuleOf(update);
  // In these two cases only the stored numbers can tell.
  const bool has_narrow_range = VectorColumn(update.bags).type.dtype == DType::kFloat16;
  const bool squares_stored_numbers = rule.weight_decay != 0 && rule.kind != Rule::Kind::kSgd;
  return report.may_overflow != 0 || has_narrow_range || squares_stored_numbers ||
         rule.rate > kLargestSafeRate || rule.eps < kSmallestSafeEps || rule.weight_decay > 1 ||
         rule.rate * rule.weight_decay > 1;
}

void AddNumbersToCheck(CheckNumbers& step, const void* numbers, DType dtype, int64_t count,
                       float largest_safe, Report* report) {
  constexpr int64_t kPerElement = CheckNumbers::kNumbersPerElement;
  const int64_t rest = count % kPerElement;
  const auto* left_over =
      static_cast<const std::byte*>(numbers) + (count - rest) * ByteWidth(dtype);
  step.parts.Add({.elements = {numbers, dtype, kPerElement},
                  .rest = {left_over, dtype, rest},
                  .element_count = static_cast<uint32_t>(count / kPerElement),
                  .largest_safe = largest_safe,
                  .may_overflow = &report->may_overflow},
                 CeilDiv(count, kPerElement));
}

absl::Status Refusal(const Update& update, const Report& report) {
  const auto not_finite = [&](absl::string_view field) {
    return update.bags.Blame(InvalidArgument(
        field, ": got a NaN or an infinity, expected finite numbers; nothing was updated"));
  };
  if (report.has_non_finite_gradients != 0) return not_finite("gradients");
  if (report.has_non_finite_weights != 0) return not_finite("weights");
  if (report.overflows == 0) return absl::OkStatus();
  const ColumnSpec& column = VectorColumn(update.bags);
  return update.bags.Blame(InvalidArgument(
      ColumnField(column.name), ": the update would leave a ", Name(column.type.dtype),
      " vector or its optimizer state not finite; nothing was updated: lower lr, or clip the "
      "gradients"));
}

TermsPart TermsPartOf(const FoundKeys::Part& part, uint32_t first_row) {
  const Bags& bags = *part.bags;
  const int64_t usual_size = bags.key_count / std::max<int64_t>(bags.bag_count, 1);
  return {.rows = part.rows,
          .splits = part.splits,
          .first_row = first_row,
          .bag_count = static_cast<uint32_t>(bags.bag_count),
          .usual_size = static_cast<uint32_t>(std::max<int64_t>(usual_size, 1)),
          .has_weights = bags.weights != nullptr};
}

}  // namespace

absl::Status CheckRule(const TableSpec& spec, const Update& update) {
  HASHERY_RETURN_IF_ERROR(Validate(update.rule));
  if (!(std::abs(update.gradient_scale) <= std::numeric_limits<float>::max())) {
    return InvalidArgument("gradient_scale: got ", update.gradient_scale,
                           ", expected a finite float32");
  }
  const ColumnSpec& vectors = spec.columns[update.bags.column];
  if (vectors.is_state) {
    return InvalidArgument(ColumnField(vectors.name), " is an optimizer's state, not its vectors");
  }
  const auto numbers = StateColumnsIn(spec, update);
  for (size_t i = 0; const ColumnSpec& state : StateColumns(update.rule, vectors)) {
    const int number = numbers[i++];
    if (number == kNoColumn) continue;
    if (spec.columns[number].is_state && spec.columns[number].type == state.type) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the optimizer keeps its state in a ", ColumnField(state.name), " of ",
                     state.type.ToString(), ", and the table has another of that name; drop it"));
  }
  const std::optional<std::vector<ColumnSpec>> columns = WithState(spec, update);
  if (!columns) return absl::OkStatus();
  return WithContext(TableSpec{.key = spec.key, .columns = *columns}.Validate(),
                     "the optimizer's state does not fit the table");
}

absl::Status Updates::Prepare() {
  std::vector<const Bags*> all;
  all.reserve(updates_.size());
  for (const Update& update : updates_) all.push_back(&update.bags);
  for (size_t first = 0; first < all.size();) {
    const size_t count = CountOneLaunch(std::span<const Bags* const>(all).subspan(first));
    Launch& launch = launches_.emplace_back(device_, std::span(updates_).subspan(first, count));
    for (const Update& update : launch.updates) launch.found.Add(update.bags, /*may_insert=*/false);
    HASHERY_RETURN_IF_ERROR(launch.found.Find());
    // The longest step goes early, so that a GPU has work while the host queues the short ones.
    CheckNumbersOf(launch);
    HASHERY_RETURN_IF_ERROR(ListRunsOf(launch));
    launch.found.DownloadReports();
    first += count;
  }
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  for (Launch& launch : launches_) {
    HASHERY_RETURN_IF_ERROR(launch.found.CheckSplits());
    HASHERY_RETURN_IF_ERROR(SumGroupsOf(launch));
    for (size_t i = 0; i < launch.updates.size(); ++i) {
      const Report& report = launch.found.report(i);
      updated_.push_back({report.end_distinct - report.first_distinct,
                          launch.updated_rows.data() + report.first_distinct});
    }
    HASHERY_RETURN_IF_ERROR(TryOut(launch));
  }
  return absl::OkStatus();
}

// Computes the updates that might not be finite without storing them, and refuses those that are
// not.
absl::Status Updates::TryOut(const Launch& launch) {
  bool has_trial = false;
  for (size_t i = 0; i < launch.updates.size(); ++i) {
    if (!NeedsTrial(launch.updates[i], launch.found.report(i))) continue;
    has_trial = true;
    const FoundKeys::Part& part = launch.found.parts()[i];
    const CheckTermsAreFinite check{TermsPartOf(part, 0), TermsOf(launch, i), part.report};
    if (launch.found.report(i).may_overflow != 0) {
      ForEachTile(device_, part.bags->key_count, check.terms.gradients.pieces(), check);
    }
  }
  if (!has_trial) return absl::OkStatus();
  ApplyRules</*kIsTrial=*/true>(launch);
  launch.found.DownloadReports();
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  for (size_t i = 0; i < launch.updates.size(); ++i) {
    HASHERY_RETURN_IF_ERROR(Refusal(launch.updates[i], launch.found.report(i)));
  }
  return absl::OkStatus();
}

void Updates::CheckNumbersOf(const Launch& launch) {
  CheckNumbers gradients;
  CheckNumbers weights;
  for (size_t i = 0; i < launch.updates.size(); ++i) {
    const Update& update = launch.updates[i];
    const Bags& bags = update.bags;
    Report* const report = launch.found.parts()[i].report;
    AddNumbersToCheck(gradients, update.gradients, update.gradient_dtype,
                      bags.bag_count * VectorColumn(bags).type.elements(),
                      LargestSafeGradient(update), report);
    if (bags.weights == nullptr) continue;
    AddNumbersToCheck(weights, bags.weights, DType::kFloat32, bags.key_count, kLargestSafeWeight,
                      report);
  }
  ForEachTile(device_, gradients.parts.elements(), CheckNumbers::kPiecesPerElement, gradients);
  ForEachTile(device_, weights.parts.elements(), CheckNumbers::kPiecesPerElement, weights);
}

absl::Status Updates::ListRunsOf(Launch& launch) {
  const std::span<const FoundKeys::Part> parts = launch.found.parts();
  const int64_t count = launch.found.key_count() + 1;
  Parts<TermsPart> terms;
  bool has_weights = false;
  launch.first_rows = {0};
  for (const FoundKeys::Part& part : parts) {
    const Bags& bags = *part.bags;
    const uint32_t first_row = launch.first_rows.back();
    terms.Add(TermsPartOf(part, first_row), bags.key_count);
    has_weights = has_weights || bags.weights != nullptr;
    launch.first_rows.push_back(first_row + static_cast<uint32_t>(bags.table->rows().end()));
  }
  const uint32_t end_row = launch.first_rows.back();
  const int64_t most_runs = std::min<int64_t>(count, end_row + int64_t{1});
  HASHERY_ASSIGN_OR_RETURN(launch.sorter, Sorter<uint32_t>::Create(device_, count));
  HASHERY_ASSIGN_OR_RETURN(launch.bag_of, device_.Allocate<uint32_t>(has_weights ? count : 0));
  HASHERY_ASSIGN_OR_RETURN(launch.runs, device_.Allocate<Run>(most_runs));
  // Only a run's last group is not full.
  const int64_t most_groups = count / kGroupTerms + count / kShortRunTerms;
  HASHERY_ASSIGN_OR_RETURN(launch.groups, device_.Allocate<Group>(most_groups));
  HASHERY_ASSIGN_OR_RETURN(launch.updated_rows, device_.Allocate<uint32_t>(most_runs));
  // The list of rows has one entry to spare, since the last run has no row.
  uint32_t* const run_count = launch.updated_rows.data() + most_runs - 1;

  Sorter<uint32_t>& sorter = *launch.sorter;
  ForEach(
      device_, count,
      ListTerms{terms, count - 1, end_row, sorter.keys(), sorter.values(), launch.bag_of.data()});
  sorter.Sort(0, BitWidth(end_row));
  Scan(device_, count,
       ListRuns{sorter.keys(), sorter.values(), count, end_row, launch.runs.data(),
                launch.groups.data(), run_count});
  LocateRuns locate{{}, std::ssize(parts), launch.runs.data(), run_count, parts.front().report};
  std::ranges::copy(launch.first_rows, locate.first_rows.begin());
  ForEach(device_, locate.parts + 1, locate);
  return absl::OkStatus();
}

absl::Status Updates::SumGroupsOf(Launch& launch) {
  const auto pieces_of = [&](size_t i) {
    return CeilDiv(VectorColumn(launch.updates[i].bags).type.elements(), kPieceNumbers);
  };
  const auto groups_of = [&](size_t i) {
    return launch.found.report(i).end_group - launch.found.report(i).first_group;
  };
  int64_t bytes = 0;
  for (size_t i = 0; i < launch.updates.size(); ++i) {
    launch.group_sums_offsets.push_back(bytes);
    bytes += groups_of(i) * pieces_of(i) * int64_t{sizeof(Piece)};
  }
  if (bytes == 0) return absl::OkStatus();
  HASHERY_ASSIGN_OR_RETURN(launch.group_sums, device_.Allocate(bytes));
  SumGroups step;
  int64_t most_pieces = 1;
  for (size_t i = 0; i < launch.updates.size(); ++i) {
    step.parts.Add({TermsOf(launch, i), launch.groups.data() + launch.found.report(i).first_group,
                    GroupSumsOf(launch, i)},
                   groups_of(i));
    most_pieces = std::max(most_pieces, pieces_of(i));
  }
  ForEachTile(device_, step.parts.elements(), most_pieces, step);
  return absl::OkStatus();
}

Terms Updates::TermsOf(const Launch& launch, size_t update) {
  const Update& own = launch.updates[update];
  const FoundKeys::Part& found = launch.found.parts()[update];
  return {.gradients = {own.gradients, own.gradient_dtype, VectorColumn(own.bags).type.elements()},
          .listed = launch.sorter->values(),
          .bag_of = own.bags.weights == nullptr ? nullptr : launch.bag_of.data() + found.first_key,
          .weights = own.bags.weights,
          .sizes = found.sizes};
}

Piece* Updates::GroupSumsOf(const Launch& launch, size_t update) {
  return reinterpret_cast<Piece*>(launch.group_sums.data() + launch.group_sums_offsets[update]);
}

RulePart Updates::RulePartOf(const Launch& launch, size_t update) {
  const Update& own = launch.updates[update];
  const Table& table = *own.bags.table;
  const ColumnSpec& column = VectorColumn(own.bags);
  const Report& report = launch.found.report(update);
  RulePart part{
      .terms = TermsOf(launch, update),
      .runs = launch.runs.data() + report.first_distinct,
      .group_sums = GroupSumsOf(launch, update),
      .stored = {table.rows().column(own.bags.column), column.type.dtype, column.type.elements()},
      .stored_keys = table.rows().stored_keys().keys,
      .updated_rows = launch.updated_rows.data() + report.first_distinct,
      .overflows = &launch.found.parts()[update].report->overflows,
      .run_count = report.end_distinct - report.first_distinct,
      .first_row = launch.first_rows[update],
      .first_group = report.first_group,
      .is_across_bus = table.rows().IsAcrossBus(kFirstColumnArray + own.bags.column),
      .rule = RuleOf(own)};
  for (size_t which = 0; const int number : StateColumnsIn(table.spec(), own)) {
    const bool is_there = number != kNoColumn;
    part.state.at(which++) =
        is_there ? reinterpret_cast<float*>(table.rows().column(number)) : nullptr;
    if (is_there && table.rows().IsAcrossBus(kFirstColumnArray + number)) part.is_across_bus = true;
  }
  part.runs_at_once = RunsAtOnce(own.bags);
  return part;
}

template <bool kIsTrial>
void Updates::ApplyRules(const Launch& launch) {
  ApplyRule</*kIsRowWise=*/false, kIsTrial> by_number;
  ApplyRule</*kIsRowWise=*/true, kIsTrial> row_wise;
  int most_pieces = 1;
  for (size_t i = 0; i < launch.updates.size(); ++i) {
    const Report& report = launch.found.report(i);
    if (kIsTrial && !NeedsTrial(launch.updates[i], report)) continue;
    const RulePart part = RulePartOf(launch, i);
    (part.rule.kind == Rule::Kind::kRowWiseAdagrad ? row_wise.parts : by_number.parts)
        .Add(part, CeilDiv(part.run_count, part.runs_at_once));
    most_pieces = std::max(most_pieces, part.stored.pieces());
  }
  ForEachTile(device_, by_number.parts.elements(), most_pieces, by_number);
  ForEachTile(device_, row_wise.parts.elements(), most_pieces, row_wise);
}

std::optional<std::vector<ColumnSpec>> Updates::ColumnsWithState(size_t update) const {
  return WithState(updates_[update].bags.table->spec(), updates_[update]);
}

ArraySet Updates::UpdatedArrays(size_t update) const {
  ArraySet arrays = ArrayBit(kFirstColumnArray + updates_[update].bags.column);
  for (const int number : StateColumnsIn(updates_[update].bags.table->spec(), updates_[update])) {
    arrays |= ArrayBit(kFirstColumnArray + number);
  }
  return arrays;
}

void Updates::Apply() {
  for (const Launch& launch : launches_) ApplyRules</*kIsTrial=*/false>(launch);
  for (const Update& update : updates_) {
    update.bags.table->SetSteps(update.bags.column, VectorColumn(update.bags).steps + 1);
  }
}

}  // namespace hashery::embedding
