#include "engine/library/table.h"

#include <algorithm>

#include "engine/core/internal/record_checks.h"
#include "engine/library/internal/shared_device.h"

namespace hashery::engine {
namespace {

using library::Arguments;

// Checks the batch's rows on the host, and sets its bounds from them.
absl::Status FindRowBounds(hashery::Device& device, const TensorType& key, ImportBatch& batch) {
  if (batch.count == 0) return absl::OkStatus();
  std::vector<int64_t> rows(batch.count);
  device.Copy(rows.data(), batch.rows, batch.count * int64_t{sizeof(int64_t)});
  HASHERY_RETURN_IF_ERROR(device.Wait());
  HASHERY_RETURN_IF_ERROR(ValidateImportedRows(TensorView::Of(rows), {key.Times(batch.count)}));
  batch.first_row = rows.front();
  batch.end_row = std::max(batch.end_row, rows.back() + 1);
  return absl::OkStatus();
}

}  // namespace

const TableSpec& Table::spec() const { return table_->spec(); }

absl::StatusOr<TableSpec> Table::Describe() const {
  TableSpec present;
  HASHERY_RETURN_IF_ERROR(table_->Run(std::nullopt, [&](hashery::Table& table, Arguments&) {
    present = table.spec();
    return absl::OkStatus();
  }));
  return present;
}

absl::Status Table::Insert(const InsertArgs& args, Stream stream) const {
  return table_->Run(stream, [&](hashery::Table& table, Arguments& given) {
    const InsertBatch batch{.keys = given.List("keys", args.keys, spec().key),
                            .count = given.count(),
                            .columns = given.Inputs(table.spec(), args.columns),
                            .on_conflict = args.on_conflict,
                            .rows = given.Output("rows", args.rows),
                            .inserted = given.Output("inserted", args.inserted),
                            .on_missing = args.on_missing,
                            .returned = given.Outputs(table.spec(), args.return_columns)};
    return given.status().ok() ? table.Insert(batch).status() : given.status();
  });
}

absl::Status Table::Find(const FindArgs& args, Stream stream) const {
  return table_->Run(stream, [&](hashery::Table& table, Arguments& given) {
    const FindBatch batch{.keys = given.List("keys", args.keys, spec().key),
                          .count = given.count(),
                          .rows = given.Output("rows", args.rows),
                          .columns = given.Outputs(table.spec(), args.columns)};
    return given.status().ok() ? table.Find(batch) : given.status();
  });
}

absl::Status Table::Erase(const EraseArgs& args, Stream stream) const {
  return table_->Run(stream, [&](hashery::Table& table, Arguments& given) {
    const EraseBatch batch{.keys = given.List("keys", args.keys, spec().key),
                           .count = given.count(),
                           .erased = given.Output("erased", args.erased)};
    return given.status().ok() ? table.Erase(batch) : given.status();
  });
}

absl::Status Table::ReadRows(const ReadRowsArgs& args, Stream stream) const {
  return table_->Run(stream, [&](hashery::Table& table, Arguments& given) {
    given.List("rows", args.rows, {DType::kInt64});
    const RowsOutput output{given.Output("live_rows", args.live_rows),
                            given.Output("keys", args.keys, spec().key),
                            given.Outputs(table.spec(), args.columns)};
    if (given.status().ok()) table.ReadRows(args.rows.data(), given.count(), output);
    return given.status();
  });
}

absl::StatusOr<int64_t> Table::Scan(const ScanArgs& args, Stream stream) const {
  HASHERY_RETURN_IF_ERROR(ValidateRowCount("first_row", args.first_row));
  int64_t filled = 0;
  const auto scan = [&](hashery::Table& table, Arguments& given) -> absl::Status {
    given.SetCount("row_count", args.row_count);
    const RowsOutput output{given.Output("rows", args.rows),
                            given.Output("keys", args.keys, spec().key),
                            given.Outputs(table.spec(), args.columns)};
    HASHERY_RETURN_IF_ERROR(given.status());
    HASHERY_ASSIGN_OR_RETURN(filled, table.ListRows(args.first_row, args.first_row + args.row_count,
                                                    args.row_count, output.rows));
    table.ReadRows(output.rows, filled, output);
    return absl::OkStatus();
  };
  HASHERY_RETURN_IF_ERROR(table_->Run(stream, scan));
  return filled;
}

absl::Status Table::ImportRows(const ImportRowsArgs& args, Stream stream) const {
  HASHERY_RETURN_IF_ERROR(ValidateRowCount("end_row", args.end_row));
  return table_->Run(stream, [&](hashery::Table& table, Arguments& given) -> absl::Status {
    ImportBatch batch{.keys = given.List("keys", args.keys, spec().key),
                      .count = given.count(),
                      .columns = given.Inputs(table.spec(), args.columns),
                      .rows = args.rows.data(),
                      .end_row = args.end_row};
    given.Input("rows", args.rows, {DType::kInt64});
    HASHERY_RETURN_IF_ERROR(given.status());
    HASHERY_RETURN_IF_ERROR(FindRowBounds(given.device(), spec().key, batch));
    return table.Import(batch);
  });
}

absl::StatusOr<int64_t> Table::Size() const {
  HASHERY_ASSIGN_OR_RETURN(const TableStats stats, Stats());
  return stats.size;
}

absl::StatusOr<TableStats> Table::Stats() const {
  TableStats stats;
  HASHERY_RETURN_IF_ERROR(table_->Run(std::nullopt, [&](hashery::Table& table, Arguments&) {
    stats = table.stats();
    return absl::OkStatus();
  }));
  return stats;
}

absl::Status Table::Reserve(int64_t capacity) const {
  return table_->Run(std::nullopt,
                     [&](hashery::Table& table, Arguments&) { return table.Reserve(capacity); });
}

absl::Status Table::Shrink() const {
  return table_->Run(std::nullopt,
                     [](hashery::Table& table, Arguments&) { return table.Shrink(); });
}

absl::Status Table::SetIndex(IndexKind index) const {
  return table_->Run(std::nullopt,
                     [&](hashery::Table& table, Arguments&) { return table.SetIndex(index); });
}

absl::Status Table::MoveColumn(absl::string_view name, Placement to) const {
  return table_->Run(std::nullopt, [&](hashery::Table& table, Arguments&) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<ColumnSpec> columns,
                             ColumnsAfterMove(table.spec(), name, to, /*leave_state=*/false));
    return table.SetColumns(columns, hashery::Table::LoadSource::kUser);
  });
}

absl::Status Table::Clear() const {
  return table_->Run(std::nullopt, [](hashery::Table& table, Arguments&) {
    table.Clear();
    return absl::OkStatus();
  });
}

}  // namespace hashery::engine
