#pragma once

#include <algorithm>

#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// Erases keys. The output says whether each element erased its key.
struct Erase {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kRows, WriteKind::kErase};
  using Result = TableResult;

  TensorView keys;

  static Plan PlanFor(TensorView& keys) {
    return {.elements = keys.length(),
            .inputs = {&keys},
            .outputs = {{DType::kBool}},
            .outputs_read_by_host = 1,
            .merge_key = MergeKey()};
  }

  absl::Status Validate(const Target& target, Plan& plan) {
    plan = PlanFor(keys);
    return ValidateList("keys", keys, target.table.key);
  }

  static WriteBounds Bounds(const Batch& batch) {
    return {.released = std::min(batch.count(), batch.table.size()),
            .result_bytes = batch.count(),
            .erased = batch.count()};
  }

  static absl::Status Apply(Batch& batch) {
    HASHERY_RETURN_IF_ERROR(
        batch.table.Erase({batch.input(0), batch.count(), batch.output<bool>(0)}));
    batch.recorder.Erased();
    return absl::OkStatus();
  }

  static Result Answer(const Batch& batch, size_t request) {
    return {.changed = batch.Slice(request)[0]};
  }

  static void Keep(const Batch& /*batch*/, const Result& result, std::string& kept) {
    AppendBytes(kept, result.changed.data);
  }

  static absl::StatusOr<Result> Recall(const Batch& batch, Decoder& kept, const Owner& memory) {
    return Result{.changed = TakeTensor(kept, memory, {DType::kBool}, batch.count())};
  }
};

}  // namespace hashery::verbs
