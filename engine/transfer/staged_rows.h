#pragma once

#include <vector>

#include "engine/table/batches.h"
#include "engine/transfer/staging.h"

namespace hashery {

// Room for whole rows on their way from a table to the host.
class StagedRows {
 public:
  // The bytes of one row, with its number and its key.
  static int64_t RowBytes(const TableSpec& spec, const std::vector<int>& columns);

  // `spec` must outlive the result.
  static absl::StatusOr<StagedRows> Create(JobContext& context, const TableSpec& spec,
                                           const std::vector<int>& columns, int64_t capacity,
                                           Caller::Fetches fetches = Caller::Fetches::kNothing);

  const RowsOutput& output() const { return output_; }
  void Download() const { staging_.Download(); }
  // The first `count` rows, once the download is done.
  RowBatchView View(int64_t count) const;

 private:
  StagedRows(const TableSpec& spec, Staging staging, const std::vector<int>& columns);

  const TableSpec* spec_;
  Staging staging_;
  RowsOutput output_;
};

}  // namespace hashery
