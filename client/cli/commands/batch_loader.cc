#include "client/cli/commands/batch_loader.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "client/formats/arrays/values.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

Tensor GatherTensor(const Tensor& tensor, std::span<const int64_t> positions) {
  const TensorType entry = formats::EntryType(tensor.type);
  const int64_t bytes = entry.bytes();
  Tensor chosen{entry.Times(std::ssize(positions))};
  chosen.data.reserve(chosen.type.bytes());
  for (const int64_t position : positions) chosen.data.append(tensor.data, position * bytes, bytes);
  return chosen;
}

}  // namespace

formats::Records Gather(const formats::Records& records, std::span<const int64_t> positions) {
  formats::Records chosen{.keys = GatherTensor(records.keys, positions)};
  if (records.rows) chosen.rows = GatherTensor(*records.rows, positions);
  for (const auto& [name, values] : records.columns) {
    chosen.columns.push_back({name, GatherTensor(values, positions)});
  }
  return chosen;
}

absl::Status BatchLoader::Load(const formats::Records& batch) {
  const int64_t inserted_before = inserted_;
  absl::Status status = Send(batch);
  if (status.ok()) {
    loaded_ += batch.size();
  } else if (inserted_ != inserted_before || ReachedSomeShard(status) ||
             absl::IsUnavailable(status) || absl::IsUnknown(status) || absl::IsInternal(status) ||
             absl::IsCancelled(status)) {
    uncertain_ = batch.size();
  }
  return status;
}

absl::Status BatchLoader::Send(const formats::Records& batch) {
  if (!batch.rows) return Insert(batch);
  absl::Status status = ImportRows(batch);
  if (!absl::IsAlreadyExists(status) || !ShardsInDoubt(status).empty()) return status;
  // The shards that met no repeat have taken their records.
  const std::vector<int> applied = ShardsApplied(status);
  std::vector<int64_t> refused;
  for (int64_t i = 0; i < batch.size(); ++i) {
    const int64_t shard = batch.rows->values<int64_t>()[i] % shards_;
    if (!std::ranges::binary_search(applied, shard)) refused.push_back(i);
  }
  inserted_ += batch.size() - std::ssize(refused);
  return ImportAroundRepeats(Gather(batch, refused));
}

absl::Status BatchLoader::Insert(const formats::Records& batch) {
  const OnMissing at_once = table_.spec().admit_after > 1 ? OnMissing::kAdmit : OnMissing::kInsert;
  HASHERY_ASSIGN_OR_RETURN(const InsertReply reply,
                           table_.Insert(batch.keys.view(), batch.column_views(),
                                         {.on_conflict = rule_, .on_missing = at_once}));
  inserted_ += std::ranges::count(reply.inserted.values<bool>(), true);
  return conflicts_.CheckKept(batch, reply);
}

absl::Status BatchLoader::ImportRows(const formats::Records& batch) {
  HASHERY_RETURN_IF_ERROR(
      table_.ImportRows({batch.rows->view(), batch.keys.view(), batch.column_views()}));
  inserted_ += batch.size();
  return absl::OkStatus();
}

// An export has a key twice if it was erased and inserted again while the scan ran.
absl::Status BatchLoader::ImportAroundRepeats(const formats::Records& batch) {
  HASHERY_ASSIGN_OR_RETURN(const FindReply present,
                           table_.Find(batch.keys.view(), {.columns = ColumnSelection::None()}));
  const int64_t key_bytes = table_.spec().key.bytes();
  std::unordered_set<std::string_view> seen;
  std::vector<int64_t> firsts;
  std::vector<int64_t> repeats;
  for (int64_t i = 0; i < batch.size(); ++i) {
    const bool is_first =
        !present.found(i) && seen.emplace(&batch.keys.data[i * key_bytes], key_bytes).second;
    (is_first ? firsts : repeats).push_back(i);
  }
  HASHERY_RETURN_IF_ERROR(ImportRows(Gather(batch, firsts)));
  return Insert(Gather(batch, repeats));
}

}  // namespace hashery::cli
