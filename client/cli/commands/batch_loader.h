#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "client/cli/commands/conflicts.h"
#include "client/cpp/client.h"
#include "client/formats/records.h"

namespace hashery::cli {

// The records at these positions, in this order.
formats::Records Gather(const formats::Records& records, std::span<const int64_t> positions);

// Whether a write that failed was applied by some shards, or may have been.
inline bool ReachedSomeShard(const absl::Status& status) {
  return !ShardsApplied(status).empty() || !ShardsInDoubt(status).empty();
}

// Puts batch after batch of records in a table, and counts what went in. Records with rows keep
// them; the others, and any whose key came before, are inserted under the conflict rule.
class BatchLoader {
 public:
  BatchLoader(const Invocation& invocation, const TableHandle& table, int shards)
      : table_(table),
        conflicts_(invocation, table),
        shards_(shards),
        rule_(invocation.insert.on_conflict) {}

  absl::Status Load(const formats::Records& batch);

  // The records of the batches that succeeded, and those of them that added a key.
  int64_t loaded() const { return loaded_; }
  int64_t inserted() const { return inserted_; }
  // After a failure, the records beyond those that may have gone in too.
  int64_t uncertain() const { return uncertain_; }

 private:
  absl::Status Send(const formats::Records& batch);
  absl::Status Insert(const formats::Records& batch);
  absl::Status ImportRows(const formats::Records& batch);
  absl::Status ImportAroundRepeats(const formats::Records& batch);

  TableHandle table_;
  TableConflicts conflicts_;
  int shards_;
  OnConflict rule_;
  int64_t loaded_ = 0;
  int64_t inserted_ = 0;
  int64_t uncertain_ = 0;
};

}  // namespace hashery::cli
