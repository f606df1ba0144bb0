#pragma once

#include <memory>

#include "engine/embedding/updates.h"
#include "engine/verbs/table/bag_verb.h"

namespace hashery::verbs {

// Sums each key's gradients, and applies an optimizer's rule. The last input is the gradients.
struct Update : BagVerb {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kRows, WriteKind::kUpdate};
  // Updates of one table could not all be checked before the first was applied.
  static constexpr bool kNeedsDistinctTables = true;
  struct Result {
    int64_t updated = 0;
  };

  TensorView gradients;
  UpdateRule rule;
  double gradient_scale = 1;
  bool is_only_a_repeat = false;

  struct Work {
    std::shared_ptr<embedding::Updates> updates;  // Only in the first batch.
    int64_t updated = 0;
  };

  absl::Status Validate(const Target& target, Plan& plan) {
    plan.elements = tensors.keys.length();
    if (is_only_a_repeat) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(PlanBags(target, plan));
    HASHERY_RETURN_IF_ERROR(embedding::CheckGradients(target.table, bags, gradients));
    plan.inputs.push_back(&gradients);
    return embedding::CheckRule(target.table,
                                {.bags = bags, .rule = rule, .gradient_scale = gradient_scale});
  }

  void KeepOnlyForRepeat(const TableSpec& /*table*/) { is_only_a_repeat = true; }

  static absl::Status ApplyTogether(std::span<BatchOf<Update>* const> batches) {
    std::vector<embedding::Update> all;
    all.reserve(batches.size());
    for (const BatchOf<Update>* batch : batches) {
      const Update& update = *batch->requests.front();
      all.push_back({update.BagsOnDevice(*batch), batch->input(batch->plan.inputs.size() - 1),
                     update.gradients.type.dtype, update.rule, update.gradient_scale});
    }
    batches.front()->work.updates =
        std::make_shared<embedding::Updates>(batches.front()->context.device, std::move(all));
    embedding::Updates& updates = *batches.front()->work.updates;
    HASHERY_RETURN_IF_ERROR(updates.Prepare());
    for (size_t i = 0; i < batches.size(); ++i) {
      const embedding::Bags named{.table_name = batches[i]->name};
      HASHERY_RETURN_IF_ERROR(named.Blame(PrepareTable(updates, i, *batches[i])));
    }
    updates.Apply();
    for (size_t i = 0; i < batches.size(); ++i) {
      BatchOf<Update>& batch = *batches[i];
      const int column = batch.requests.front()->bags.column;
      batch.work.updated = updates.UpdatedRows(i).count;
      batch.recorder.Updated(updates.UpdatedArrays(i), updates.UpdatedRows(i));
      batch.recorder.Add(
          effect::SetSteps{static_cast<uint8_t>(column), batch.table.spec().columns[column].steps});
    }
    return absl::OkStatus();
  }

  static Result Answer(const BatchOf<Update>& batch, size_t /*request*/) {
    return {batch.work.updated};
  }

  static void Keep(const Batch& /*batch*/, const Result& result, std::string& kept) {
    AppendNumbers(kept, result.updated);
  }
  static absl::StatusOr<Result> Recall(const Batch& batch, Decoder& kept, const Owner& /*memory*/) {
    return Result{kept.TakeBetween<int64_t>(0, batch.count())};
  }

 private:
  // Adds the optimizer's state if it is new, and takes the memory and disk space for the log.
  static absl::Status PrepareTable(const embedding::Updates& updates, size_t update, Batch& batch) {
    if (const auto columns = updates.ColumnsWithState(update)) {
      HASHERY_RETURN_IF_ERROR(
          WithContext(batch.session.SetColumns(*columns), "adding the optimizer's state"));
    }
    return batch.BeginWrite(
        {.elements = updates.UpdatedRows(update).count, .result_bytes = sizeof(Result)});
  }
};

}  // namespace hashery::verbs
