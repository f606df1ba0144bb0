#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/row_steps.h"
#include "engine/table/table.h"

namespace hashery {

absl::Status Table::Import(const ImportBatch& batch) {
  const int64_t first = rows_.end();
  if (batch.count > 0 && batch.first_row < first) {
    return absl::FailedPreconditionError(
        absl::StrCat("rows: got ", batch.first_row, ", expected at least the table's end_row, ",
                     first, "; import into a new or cleared table, in rising row order"));
  }
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> found, device_.Allocate<int64_t>(batch.count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<bool> inserted, device_.Allocate<bool>(batch.count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> taken, device_.Allocate<uint32_t>(batch.count));
  HASHERY_ASSIGN_OR_RETURN(Occurrences occurrences,
                           Occurrences::Create(device_, batch.count, index_options_.seed));
  HASHERY_ASSIGN_OR_RETURN(const int64_t added, NumberNewKeys({.keys = batch.keys,
                                                               .count = batch.count,
                                                               .rows = found.data(),
                                                               .inserted = inserted.data()},
                                                              occurrences));
  if (added < batch.count) {
    return absl::AlreadyExistsError(absl::StrCat("keys: ", batch.count - added, " of ", batch.count,
                                                 " are already in the table or are repeated"));
  }
  const int64_t end = std::max(first, batch.end_row);
  const int64_t passed_over = end - first - added;
  KeyAdmission admission(device_);
  HASHERY_ASSIGN_OR_RETURN(const Candidates::Change forgetting,
                           PrepareToForget(batch.keys, batch.count, admission));
  HASHERY_RETURN_IF_ERROR(GrowFor(added, 0, end));
  HASHERY_RETURN_IF_ERROR(rows_.ReserveReleaseList(passed_over));

  ForEach(
      device_, end - first,
      table_steps::SplitImportedRows{batch.rows, added, first, taken.data(), rows_.release_list()});
  rows_.ExtendTo(end);
  rows_.Release(passed_over);
  const PlacedKeys placed{KeysAt(batch.keys), added, batch.rows, inserted.data(), added};
  KeyColumn().WriteInserted(placed, batch.keys);
  for (int number = 0; number < std::ssize(spec_.columns); ++number) {
    Column(number).WriteInserted(placed, ValuesFor(batch.columns, number));
  }
  ChangeCandidates(forgetting);
  if (frequency_) frequency_->Start({taken.data(), added}, added);
  StampWrite({placed.rows, placed.count});
  return index_->Add(rows_.stored_keys(), {taken.data(), added}, added);
}

}  // namespace hashery
