#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "proto/convert.h"
#include "server/messages.h"

namespace hashery {
namespace {

using Verb = TableRequest::Verb;

template <typename Message>
absl::StatusOr<TableRequest> ReadNameAndKeys(Verb verb, const Message& message, ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TensorView keys, WithContext(read(message.keys()), "keys"));
  return TableRequest{.verb = verb,
                      .name = message.name(),
                      .keys = std::move(keys),
                      .shard = FromProto(message.shard())};
}

template <typename Message>
absl::StatusOr<std::vector<ColumnView>> ReadColumns(const Message& message, ReadTensor read) {
  std::vector<ColumnView> columns;
  for (const v1::ColumnValues& column : message.columns()) {
    absl::StatusOr<TensorView> values = read(column.values());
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

absl::StatusOr<TableRequest> ReadRequest(const v1::InsertRequest& message, ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kInsert, message, read));
  HASHERY_ASSIGN_OR_RETURN(request.columns, ReadColumns(message, read));
  HASHERY_ASSIGN_OR_RETURN(request.on_conflict, FromProto(message.on_conflict()));
  HASHERY_ASSIGN_OR_RETURN(request.on_missing, FromProto(message.on_missing()));
  request.return_evicted = message.return_evicted();
  request.returned_columns = ReadNames(message.has_return_columns(), message.return_columns());
  request.id = FromProto(message.request_id());
  return request;
}

absl::StatusOr<TableRequest> ReadRequest(const v1::FindRequest& message, ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kFind, message, read));
  request.returned_columns = ReadNames(message.has_columns(), message.columns());
  return request;
}

absl::StatusOr<TableRequest> ReadRequest(const v1::EraseRequest& message, ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kErase, message, read));
  request.id = FromProto(message.request_id());
  return request;
}

absl::StatusOr<std::vector<TableRequest>> ReadRequest(const v1::FindManyRequest& message,
                                                      ReadTensor read) {
  if (message.finds_size() > kMaxFindsInOneCall) {
    return InvalidArgument("finds: got ", message.finds_size(), ", expected at most ",
                           kMaxFindsInOneCall);
  }
  std::vector<TableRequest> finds;
  for (const v1::FindRequest& find : message.finds()) {
    HASHERY_ASSIGN_OR_RETURN(
        finds.emplace_back(),
        WithContext(ReadRequest(find, read), absl::StrCat("finds[", finds.size(), "]")));
  }
  return finds;
}

absl::StatusOr<ReadRowsRequest> ReadRequest(const v1::ReadRowsRequest& message, ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TensorView rows, WithContext(read(message.rows()), "rows"));
  return ReadRowsRequest{.name = message.name(),
                         .rows = std::move(rows),
                         .columns = ReadNames(message.has_columns(), message.columns()),
                         .shard = FromProto(message.shard())};
}

absl::StatusOr<ImportRowsRequest> ReadRequest(const v1::ImportRowsRequest& message,
                                              ReadTensor read) {
  ImportRowsRequest request{.name = message.name(),
                            .end_row = message.end_row(),
                            .id = FromProto(message.request_id()),
                            .shard = FromProto(message.shard())};
  const v1::RowBatch& batch = message.batch();
  HASHERY_ASSIGN_OR_RETURN(request.batch.rows, WithContext(read(batch.rows()), "rows"));
  HASHERY_ASSIGN_OR_RETURN(request.batch.keys, WithContext(read(batch.keys()), "keys"));
  HASHERY_ASSIGN_OR_RETURN(request.batch.columns, ReadColumns(batch, read));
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

absl::StatusOr<ClearRequest> ReadRequest(const v1::ClearSessionRequest& message) {
  return ClearRequest{message.name(), FromProto(message.request_id())};
}

ScanRequest ReadRequest(const v1::ScanRequest& message) {
  return {message.name(), ReadNames(message.has_columns(), message.columns()), message.page_rows(),
          FromProto(message.shard())};
}

void WriteColumns(const std::vector<ColumnView>& columns,
                  google::protobuf::RepeatedPtrField<v1::ColumnValues>* messages,
                  ReplyTensors& tensors) {
  for (const auto& [name, values] : columns) {
    v1::ColumnValues* message = messages->Add();
    message->set_name(name);
    tensors.push_back({message->mutable_values(), values});
  }
}

void WriteReply(const RowBatchView& batch, v1::RowBatch* reply, ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), batch.rows});
  tensors.push_back({reply->mutable_keys(), batch.keys});
  WriteColumns(batch.columns, reply->mutable_columns(), tensors);
}

void WriteReply(const TableResult& result, v1::InsertResponse* reply, ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), result.rows});
  tensors.push_back({reply->mutable_inserted(), result.changed});
  WriteColumns(result.columns, reply->mutable_columns(), tensors);
  if (result.evicted) WriteReply(*result.evicted, reply->mutable_evicted(), tensors);
}

void WriteReply(const TableResult& result, v1::FindResponse* reply, ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), result.rows});
  WriteColumns(result.columns, reply->mutable_columns(), tensors);
}

void WriteReply(const TableResult& result, v1::EraseResponse* reply, ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_erased(), result.changed});
}

}  // namespace hashery
