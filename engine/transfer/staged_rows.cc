#include "engine/transfer/staged_rows.h"
#include "engine/transfer/inputs.h"

#include <numeric>
#include <utility>

namespace hashery {
namespace {

constexpr size_t kRows = 0;
constexpr size_t kKeys = 1;
constexpr size_t kFirstColumn = 2;

std::vector<int64_t> ArrayBytes(const TableSpec& spec, const std::vector<int>& columns,
                                int64_t count) {
  std::vector<int64_t> bytes = {count * int64_t{sizeof(int64_t)}, count * spec.key.bytes()};
  for (const int column : columns) bytes.push_back(count * spec.columns[column].type.bytes());
  return bytes;
}

}  // namespace

int64_t StagedRows::RowBytes(const TableSpec& spec, const std::vector<int>& columns) {
  const std::vector<int64_t> bytes = ArrayBytes(spec, columns, 1);
  return std::accumulate(bytes.begin(), bytes.end(), int64_t{0});
}

absl::StatusOr<StagedRows> StagedRows::Create(JobContext& context, const TableSpec& spec,
                                              const std::vector<int>& columns, int64_t capacity,
                                              Caller::Fetches fetches) {
  HASHERY_ASSIGN_OR_RETURN(Staging staging,
                           Staging::Create(context, ArrayBytes(spec, columns, capacity), fetches));
  return StagedRows(spec, std::move(staging), columns);
}

StagedRows::StagedRows(const TableSpec& spec, Staging staging, const std::vector<int>& columns)
    : spec_(&spec),
      staging_(std::move(staging)),
      output_{staging_.on_device<int64_t>(kRows), staging_.on_device(kKeys),
              ColumnsAt<ColumnOutput>(staging_, columns, kFirstColumn)} {}

RowBatchView StagedRows::View(int64_t count) const {
  RowBatchView batch{staging_.View(kRows, {DType::kInt64}, 0, count),
                     staging_.View(kKeys, spec_->key, 0, count)};
  for (const ColumnOutput& output : output_.columns) {
    const ColumnSpec& column = spec_->columns[output.column];
    batch.columns.push_back(
        {column.name, staging_.View(kFirstColumn + batch.columns.size(), column.type, 0, count)});
  }
  return batch;
}

}  // namespace hashery
