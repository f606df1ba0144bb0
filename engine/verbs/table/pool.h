#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "engine/embedding/lookups.h"
#include "engine/verbs/table/bag_verb.h"

namespace hashery::verbs {

// Sums the vectors of each bag of keys, and may insert the keys that are absent. A request that
// changes no row, stamp or count commits nothing, and so costs what a read does at any durability.
struct Pool : BagVerb {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kRows, WriteKind::kPool};
  static constexpr Traits kReadTraits{SessionKind::kTable, Changes::kNothing};
  using Result = TensorView;

  bool insert = false;
  std::optional<DType> result_dtype;

  struct Work {
    std::shared_ptr<embedding::Lookups> lookups;  // Only in the first batch.
  };

  const Traits& traits() const { return insert ? kTraits : kReadTraits; }

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(PlanBags(target, plan));
    const ColumnSpec& column = target.table.columns[bags.column];
    TensorType vector = column.type;
    vector.dtype = result_dtype.value_or(vector.dtype);
    HASHERY_RETURN_IF_ERROR(embedding::CheckVectorDtype("result_dtype", vector.dtype));
    plan.outputs = {std::move(vector)};
    plan.segments = bags.bag_count;
    plan.only_writes_outputs = true;
    // Reading a host column may wait: see FetchedRows.
    plan.never_waits = !insert && !target.device.IsAcrossBus(column.placement);
    return absl::OkStatus();
  }

  static absl::Status ApplyTogether(std::span<BatchOf<Pool>* const> batches) {
    return Run(batches, /*may_insert=*/true);
  }

  static Result Answer(const Batch& batch, size_t /*request*/) {
    return batch.outputs->View(0, batch.plan.outputs.front(), 0, *batch.plan.segments);
  }

  // A repeat inserts nothing, and pools the vectors as they are now.
  static void Keep(const Batch& /*batch*/, const Result& /*result*/, std::string& /*kept*/) {}
  static absl::StatusOr<Result> Recall(BatchOf<Pool>& batch, Decoder& /*kept*/,
                                       const Owner& /*memory*/) {
    BatchOf<Pool>* const alone = &batch;
    HASHERY_RETURN_IF_ERROR(batch.Start());
    HASHERY_RETURN_IF_ERROR(Run({&alone, 1}, /*may_insert=*/false));
    HASHERY_RETURN_IF_ERROR(batch.Finish());
    return Answer(batch, 0);
  }

 private:
  static absl::Status Run(std::span<BatchOf<Pool>* const> batches, bool may_insert) {
    std::vector<embedding::Lookup> all;
    all.reserve(batches.size());
    for (const BatchOf<Pool>* batch : batches) {
      const Pool& pool = *batch->requests.front();
      all.push_back({pool.BagsOnDevice(*batch), batch->output(0), batch->plan.outputs.front().dtype,
                     may_insert && pool.insert});
    }
    Device& device = batches.front()->context.device;
    auto& lookups = batches.front()->work.lookups;
    lookups = std::make_shared<embedding::Lookups>(device, std::move(all));
    // A repeat waits for its result.
    const bool outlasts_turn = may_insert && std::ranges::all_of(batches, &Batch::MayOutlastTurn);
    HASHERY_RETURN_IF_ERROR(
        lookups->Find(outlasts_turn ? OnStream::current()->late_refusal() : nullptr));
    for (size_t i = 0; i < batches.size(); ++i) {
      if (lookups->writes(i)) batches[i]->failure = Insert(*lookups, i, *batches[i]);
    }
    HASHERY_RETURN_IF_ERROR(lookups->Pool());
    for (size_t i = 0; i < batches.size(); ++i) {
      if (!lookups->writes(i) || !batches[i]->failure.ok()) continue;
      HASHERY_RETURN_IF_ERROR(batches[i]->recorder.Pooled(lookups->rows(i)));
    }
    return absl::OkStatus();
  }

  static absl::Status Insert(embedding::Lookups& lookups, size_t lookup, Batch& batch) {
    const int64_t count = lookups.keys_to_insert(lookup);
    const TableSpec& spec = batch.table.spec();
    HASHERY_RETURN_IF_ERROR(batch.BeginWrite(
        {.elements = count,
         .released = spec.when_full == WhenFull::kEvict ? std::min(count, spec.max_rows) : 0,
         .named = batch.count()}));
    return lookups.Insert(lookup);
  }
};

}  // namespace hashery::verbs
