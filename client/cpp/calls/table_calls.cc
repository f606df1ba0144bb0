#include <algorithm>
#include <functional>
#include <numeric>

#include "client/cpp/calls/data_calls.h"
#include "engine/core/internal/names.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

using Axes = std::span<const int64_t>;
using ColumnMessages = google::protobuf::RepeatedPtrField<v1::ColumnValues>;

constexpr int64_t kRowNumberBytes = sizeof(int64_t);

// Names are checked on this side too, since Protocol Buffers cannot carry text that is not UTF-8.
absl::Status AddNames(const std::vector<std::string>& names, v1::ColumnSelection* selection) {
  for (const std::string& name : names) {
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
    selection->add_names(name);
  }
  return absl::OkStatus();
}

// A read that leaves its selection out gets every column but optimizer state.
template <typename Read>
absl::Status Select(const ColumnSelection& columns, Read& read) {
  return columns.is_all() ? absl::OkStatus() : AddNames(columns.names(), read.mutable_columns());
}

// An insert that leaves its selection out gets no column.
absl::Status SelectReturned(const ColumnSelection& columns, const TableSpec& table,
                            v1::InsertRequest& insert) {
  std::vector<std::string> names = columns.names();
  if (columns.is_all()) {
    for (const ColumnSpec& column : table.columns) {
      if (!column.is_state) names.push_back(column.name);
    }
  }
  return names.empty() ? absl::OkStatus() : AddNames(names, insert.mutable_return_columns());
}

// Empty unless the keys end in the axes of the table's key.
Axes LeadingAxes(const TensorView& keys, const TableSpec& table) {
  const Axes axes = keys.type.shape;
  const Shape& own = table.key.shape;
  if (axes.size() < own.size() || !std::ranges::equal(axes.last(own.size()), own)) return {};
  return axes.first(axes.size() - own.size());
}

std::vector<ColumnView> FlatColumns(std::vector<ColumnView> columns, const TensorView& keys,
                                    const TableSpec& table) {
  for (ColumnView& column : columns) {
    column.values = FlatLikeKeys(std::move(column.values), keys, table);
  }
  return columns;
}

absl::Status AddColumns(const std::vector<ColumnView>& columns, Request& request,
                        ColumnMessages* messages) {
  for (const auto& [name, values] : columns) {
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
    v1::ColumnValues* message = messages->Add();
    message->set_name(name);
    HASHERY_RETURN_IF_ERROR(
        request.Add(absl::StrCat("column ", Quoted(name)), values, message->mutable_values()));
  }
  return absl::OkStatus();
}

// `widths`, and then those of the chosen columns. The server refuses a name that it does not know.
std::vector<int64_t> WithColumns(std::vector<int64_t> widths, const TableSpec& table,
                                 const ColumnSelection& chosen) {
  if (chosen.is_all()) {
    for (const ColumnSpec& column : table.columns) {
      if (!column.is_state) widths.push_back(column.type.bytes());
    }
    return widths;
  }
  for (const std::string& name : chosen.names()) {
    const auto column = std::ranges::find(table.columns, name, &ColumnSpec::name);
    if (column != table.columns.end()) widths.push_back(column->type.bytes());
  }
  return widths;
}

template <typename Reply, typename Message>
Reply TakeRowsAndColumns(Answer& answer, const Message& message) {
  Reply reply;
  reply.rows = answer.Take(message.rows());
  for (const v1::ColumnValues& column : message.columns()) {
    SharedTensor values = answer.Take(column.values());
    // A column that only some parts of the call returned has no tensor.
    if (!values.type.shape.empty()) reply.columns.push_back({column.name(), std::move(values)});
  }
  return reply;
}

RowsReply TakeRowBatch(Answer& answer, const v1::RowBatch& message) {
  auto reply = TakeRowsAndColumns<RowsReply>(answer, message);
  reply.keys = answer.Take(message.keys());
  return reply;
}

}  // namespace

absl::Status AddKeys(const TensorInput& keys, const TableSpec& table, Request& request,
                     v1::Tensor* field) {
  if (keys.is_strings() && !table.string_keys) {
    return InvalidArgument("keys: got strings, expected ", table.key.ToString(),
                           "; strings need a table that was created with string_keys");
  }
  return request.Add("keys", JoinAxes(keys.view(), LeadingAxes(keys.view(), table).size()), field);
}

TensorView FlatLikeKeys(TensorView values, const TensorView& keys, const TableSpec& table) {
  const Axes leading = LeadingAxes(keys, table);
  const Axes axes = values.type.shape;
  if (axes.size() < leading.size() || !std::ranges::equal(axes.first(leading.size()), leading)) {
    return values;
  }
  return JoinAxes(std::move(values), leading.size());
}

CallFor<InsertReply> InsertCall(const OpenedSession& table, const TensorInput& keys,
                                const ColumnInputs& columns, const InsertOptions& options) {
  Request request{.stream = options.stream,
                  .allow_split = options.allow_split,
                  .expectation = table.expectation()};
  v1::InsertRequest& insert = *request.operation.mutable_insert();
  insert.set_name(table.name());
  HASHERY_RETURN_IF_ERROR(AddKeys(keys, table.table(), request, insert.mutable_keys()));
  HASHERY_RETURN_IF_ERROR(AddColumns(FlatColumns(columns.views(), keys.view(), table.table()),
                                     request, insert.mutable_columns()));
  insert.set_on_conflict(ToProto(options.on_conflict));
  insert.set_on_missing(ToProto(options.on_missing));
  insert.set_return_evicted(options.return_evicted);
  HASHERY_RETURN_IF_ERROR(SelectReturned(options.return_columns, table.table(), insert));
  std::vector<int64_t> widths =
      WithColumns({kRowNumberBytes, sizeof(bool)}, table.table(), options.return_columns);
  if (options.return_evicted) {
    widths.insert(widths.end(), {kRowNumberBytes, table.table().key.bytes()});
    widths = WithColumns(std::move(widths), table.table(), ColumnSelection::All());
  }
  request.ExpectReply(std::move(widths));
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<InsertReply> {
            const v1::InsertResponse& message = answer.outcome.insert();
            auto reply = TakeRowsAndColumns<InsertReply>(answer, message);
            reply.inserted = answer.Take(message.inserted());
            if (message.has_evicted()) reply.evicted = TakeRowBatch(answer, message.evicted());
            return reply;
          }};
}

CallFor<FindReply> FindCall(const OpenedSession& table, const TensorInput& keys,
                            const FindOptions& options) {
  Request request{.stream = options.stream, .expectation = table.expectation()};
  v1::FindRequest& find = *request.operation.mutable_find();
  find.set_name(table.name());
  HASHERY_RETURN_IF_ERROR(AddKeys(keys, table.table(), request, find.mutable_keys()));
  HASHERY_RETURN_IF_ERROR(Select(options.columns, find));
  request.ExpectReply(WithColumns({kRowNumberBytes}, table.table(), options.columns));
  return {std::move(request), ReadFound};
}

absl::StatusOr<FindReply> ReadFound(Answer& answer) {
  return TakeRowsAndColumns<FindReply>(answer, answer.outcome.find());
}

CallFor<EraseReply> EraseCall(const OpenedSession& table, const TensorInput& keys,
                              const WriteOptions& options) {
  Request request{.stream = options.stream,
                  .allow_split = options.allow_split,
                  .expectation = table.expectation()};
  v1::EraseRequest& erase = *request.operation.mutable_erase();
  erase.set_name(table.name());
  HASHERY_RETURN_IF_ERROR(AddKeys(keys, table.table(), request, erase.mutable_keys()));
  request.ExpectReply({sizeof(bool)});
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<EraseReply> {
            return EraseReply{answer.Take(answer.outcome.erase().erased())};
          }};
}

CallFor<RowsReply> ReadRowsCall(const OpenedSession& table, const TensorInput& rows,
                                const FindOptions& options) {
  Request request{.stream = options.stream, .expectation = table.expectation()};
  v1::ReadRowsRequest& read = *request.operation.mutable_read_rows();
  read.set_name(table.name());
  HASHERY_RETURN_IF_ERROR(request.Add("rows", rows.view(), read.mutable_rows()));
  HASHERY_RETURN_IF_ERROR(Select(options.columns, read));
  request.ExpectReply(
      WithColumns({kRowNumberBytes, table.table().key.bytes()}, table.table(), options.columns));
  return {std::move(request), ReadRowBatch};
}

DataCall<absl::Status> ImportRowsCall(const OpenedSession& table, const RowBatchView& batch,
                                      const ImportRowsOptions& options) {
  Request request{.stream = options.stream,
                  .allow_split = options.allow_split,
                  .expectation = table.expectation()};
  v1::ImportRowsRequest& import = *request.operation.mutable_import_rows();
  import.set_name(table.name());
  import.set_end_row(options.end_row);
  v1::RowBatch& message = *import.mutable_batch();
  HASHERY_RETURN_IF_ERROR(request.Add("rows", batch.rows, message.mutable_rows()));
  HASHERY_RETURN_IF_ERROR(request.Add("keys", batch.keys, message.mutable_keys()));
  HASHERY_RETURN_IF_ERROR(AddColumns(batch.columns, request, message.mutable_columns()));
  request.ExpectReply({});
  return {std::move(request), [](Answer&) { return absl::OkStatus(); }};
}

CallFor<RowChanges> ChangesCall(const OpenedSession& table, const ScanOptions& options) {
  Request request;
  v1::ReadChangesRequest& read = *request.operation.mutable_read_changes();
  read.set_name(table.name());
  read.mutable_query()->set_page_rows(options.page_rows);
  HASHERY_RETURN_IF_ERROR(Select(options.columns, read));
  request.reply_bytes = PageBytes(
      WithColumns({kRowNumberBytes, table.table().key.bytes()}, table.table(), options.columns),
      options.page_rows);
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<RowChanges> {
            const v1::RowChanges& message = answer.outcome.read_changes();
            return RowChanges{TakeRowBatch(answer, message.written()),
                              answer.Take(message.erased())};
          }};
}

absl::StatusOr<ScanRequest> TableScan(const OpenedSession& table, const ScanOptions& options) {
  ScanRequest request{.expectation = table.expectation()};
  v1::ScanRequest& scan = *request.message.mutable_scan();
  scan.set_name(table.name());
  scan.set_page_rows(options.page_rows);
  HASHERY_RETURN_IF_ERROR(Select(options.columns, scan));
  request.page_bytes = PageBytes(
      WithColumns({kRowNumberBytes, table.table().key.bytes()}, table.table(), options.columns),
      options.page_rows);
  return request;
}

absl::StatusOr<RowsReply> ReadRowBatch(Answer& answer) {
  return TakeRowBatch(answer, answer.outcome.read_rows());
}

int64_t PageBytes(const std::vector<int64_t>& widths, int64_t page_rows) {
  constexpr int64_t kDefaultPageBytes = int64_t{5} << 19;
  // A table may have far fewer rows than a page may take.
  constexpr int64_t kLargestPageBytes = int64_t{64} << 20;
  if (page_rows <= 0) return kDefaultPageBytes;
  int64_t bytes = 0;
  for (const int64_t width : widths) {
    bytes += std::min(page_rows, kLargestPageBytes) * width + kTensorMargin;
  }
  return std::min(bytes, kLargestPageBytes);
}

TensorView JoinAxes(TensorView tensor, size_t count) {
  if (count < 2 || !tensor.Validate().ok()) return tensor;
  Shape& shape = tensor.type.shape;
  const auto end = shape.begin() + static_cast<int64_t>(count);
  shape.front() = std::accumulate(shape.begin(), end, int64_t{1}, std::multiplies());
  shape.erase(shape.begin() + 1, end);
  return tensor;
}

}  // namespace hashery::internal
