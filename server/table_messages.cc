#include "server/table_messages.h"

#include <utility>

#include "engine/core/limits.h"
#include "engine/core/names.h"
#include "engine/core/status.h"
#include "proto/convert.h"

namespace hashery {
namespace {

using Verb = TableRequest::Verb;

template <typename Message>
absl::StatusOr<TableRequest> ReadNameAndKeys(Verb verb, const Message& message) {
  HASHERY_ASSIGN_OR_RETURN(TensorView keys, WithContext(FromProto(message.keys()), "keys"));
  return TableRequest{verb, message.name(), std::move(keys)};
}

template <typename Message>
absl::StatusOr<std::vector<ColumnView>> ReadColumns(const Message& message) {
  std::vector<ColumnView> columns;
  for (const v1::ColumnValues& column : message.columns()) {
    absl::StatusOr<TensorView> values = FromProto(column.values());
    if (!values.ok()) return WithContext(values.status(), ColumnField(column.name()));
    columns.push_back({column.name(), *std::move(values)});
  }
  return columns;
}

ColumnNames ReadNames(bool is_set, const v1::ColumnSelection& selection) {
  if (!is_set) return std::nullopt;
  return std::vector<std::string>(selection.names().begin(), selection.names().end());
}

}  // namespace

absl::StatusOr<TableRequest> ReadRequest(const v1::InsertRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kInsert, message));
  HASHERY_ASSIGN_OR_RETURN(request.columns, ReadColumns(message));
  HASHERY_ASSIGN_OR_RETURN(request.on_conflict, FromProto(message.on_conflict()));
  HASHERY_ASSIGN_OR_RETURN(request.on_missing, FromProto(message.on_missing()));
  request.return_evicted = message.return_evicted();
  request.returned_columns = ReadNames(message.has_return_columns(), message.return_columns());
  request.id = FromProto(message.request_id());
  return request;
}

absl::StatusOr<TableRequest> ReadRequest(const v1::FindRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kFind, message));
  request.returned_columns = ReadNames(message.has_columns(), message.columns());
  return request;
}

absl::StatusOr<TableRequest> ReadRequest(const v1::EraseRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kErase, message));
  request.id = FromProto(message.request_id());
  return request;
}

absl::StatusOr<std::vector<TableRequest>> ReadRequest(const v1::FindManyRequest& message) {
  if (message.finds_size() > kMaxFindsInOneCall) {
    return InvalidArgument("finds: got ", message.finds_size(), ", expected at most ",
                           kMaxFindsInOneCall);
  }
  std::vector<TableRequest> finds;
  for (const v1::FindRequest& find : message.finds()) {
    HASHERY_ASSIGN_OR_RETURN(
        finds.emplace_back(),
        WithContext(ReadRequest(find), absl::StrCat("finds[", finds.size(), "]")));
  }
  return finds;
}

absl::StatusOr<ReadRowsRequest> ReadRequest(const v1::ReadRowsRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(TensorView rows, WithContext(FromProto(message.rows()), "rows"));
  return ReadRowsRequest{message.name(), std::move(rows),
                         ReadNames(message.has_columns(), message.columns())};
}

absl::StatusOr<ImportRowsRequest> ReadRequest(const v1::ImportRowsRequest& message) {
  ImportRowsRequest request{
      .name = message.name(), .end_row = message.end_row(), .id = FromProto(message.request_id())};
  const v1::RowBatch& batch = message.batch();
  HASHERY_ASSIGN_OR_RETURN(request.batch.rows, WithContext(FromProto(batch.rows()), "rows"));
  HASHERY_ASSIGN_OR_RETURN(request.batch.keys, WithContext(FromProto(batch.keys()), "keys"));
  HASHERY_ASSIGN_OR_RETURN(request.batch.columns, ReadColumns(batch));
  return request;
}

absl::StatusOr<UpkeepRequest> ReadRequest(const v1::ReserveRequest& message) {
  return UpkeepRequest{UpkeepRequest::Verb::kReserve, message.name(), message.capacity()};
}

absl::StatusOr<UpkeepRequest> ReadRequest(const v1::ShrinkRequest& message) {
  return UpkeepRequest{UpkeepRequest::Verb::kShrink, message.name()};
}

absl::StatusOr<UpkeepRequest> ReadRequest(const v1::SetIndexRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(const IndexKind index, FromProto(message.index()));
  return UpkeepRequest{
      .verb = UpkeepRequest::Verb::kSetIndex, .name = message.name(), .index = index};
}

absl::StatusOr<UpkeepRequest> ReadRequest(const v1::GetStatsRequest& message) {
  return UpkeepRequest{UpkeepRequest::Verb::kMeasure, message.name()};
}

ScanRequest ReadRequest(const v1::ScanRequest& message) {
  return {message.name(), ReadNames(message.has_columns(), message.columns()), message.page_rows()};
}

void ToProto(const TableResult& result, v1::InsertResponse* response) {
  ToProto(result.rows, response->mutable_rows());
  ToProto(result.changed, response->mutable_inserted());
  for (const ColumnView& column : result.columns) ToProto(column, response->add_columns());
  if (result.evicted) ToProto(*result.evicted, response->mutable_evicted());
}

void ToProto(const TableResult& result, v1::FindResponse* response) {
  ToProto(result.rows, response->mutable_rows());
  for (const ColumnView& column : result.columns) ToProto(column, response->add_columns());
}

void ToProto(const TableResult& result, v1::EraseResponse* response) {
  ToProto(result.changed, response->mutable_erased());
}

}  // namespace hashery
