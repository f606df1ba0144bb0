#pragma once

// Between the messages of TableService and the verbs of a table. A verb may point into its message.
// dispatch.cc reads the fields that all requests share: name, request_id, shard and expect.

#include <utility>

#include "engine/core/internal/names.h"
#include "engine/verbs/table/erase.h"
#include "engine/verbs/table/find.h"
#include "engine/verbs/table/import_rows.h"
#include "engine/verbs/table/insert.h"
#include "engine/verbs/table/read_rows.h"
#include "engine/verbs/table/scan_rows.h"
#include "engine/verbs/upkeep/add_column.h"
#include "engine/verbs/upkeep/clear.h"
#include "engine/verbs/upkeep/drop_column.h"
#include "engine/verbs/upkeep/freeze.h"
#include "engine/verbs/upkeep/get_stats.h"
#include "engine/verbs/upkeep/move_column.h"
#include "engine/verbs/upkeep/reserve.h"
#include "engine/verbs/upkeep/set_index.h"
#include "engine/verbs/upkeep/shrink.h"
#include "proto/convert.h"
#include "server/tensors.h"

namespace hashery {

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

inline verbs::ColumnNames ReadNames(bool is_set, const v1::ColumnSelection& selection) {
  if (!is_set) return std::nullopt;
  return std::vector<std::string>(selection.names().begin(), selection.names().end());
}

inline absl::StatusOr<verbs::Insert> ReadVerb(const v1::InsertRequest& message, ReadTensor read) {
  verbs::Insert insert{
      .return_evicted = message.return_evicted(),
      .returned_columns = ReadNames(message.has_return_columns(), message.return_columns())};
  HASHERY_ASSIGN_OR_RETURN(insert.keys, WithContext(read(message.keys()), "keys"));
  HASHERY_ASSIGN_OR_RETURN(insert.columns, ReadColumns(message, read));
  HASHERY_ASSIGN_OR_RETURN(insert.on_conflict, FromProto(message.on_conflict()));
  HASHERY_ASSIGN_OR_RETURN(insert.on_missing, FromProto(message.on_missing()));
  return insert;
}

inline absl::StatusOr<verbs::Find> ReadVerb(const v1::FindRequest& message, ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TensorView keys, WithContext(read(message.keys()), "keys"));
  return verbs::Find{std::move(keys), ReadNames(message.has_columns(), message.columns())};
}

inline absl::StatusOr<verbs::Erase> ReadVerb(const v1::EraseRequest& message, ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TensorView keys, WithContext(read(message.keys()), "keys"));
  return verbs::Erase{std::move(keys)};
}

inline absl::StatusOr<verbs::ReadRows> ReadVerb(const v1::ReadRowsRequest& message,
                                                ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TensorView rows, WithContext(read(message.rows()), "rows"));
  return verbs::ReadRows{std::move(rows), ReadNames(message.has_columns(), message.columns())};
}

inline absl::StatusOr<verbs::ImportRows> ReadVerb(const v1::ImportRowsRequest& message,
                                                  ReadTensor read) {
  const v1::RowBatch& batch = message.batch();
  RowBatchView records;
  HASHERY_ASSIGN_OR_RETURN(records.rows, WithContext(read(batch.rows()), "rows"));
  HASHERY_ASSIGN_OR_RETURN(records.keys, WithContext(read(batch.keys()), "keys"));
  HASHERY_ASSIGN_OR_RETURN(records.columns, ReadColumns(batch, read));
  return verbs::ImportRows{std::move(records), message.end_row()};
}

inline absl::StatusOr<verbs::ScanRows> ReadVerb(const v1::ScanRequest& message) {
  return verbs::ScanRows{ReadNames(message.has_columns(), message.columns())};
}

inline absl::StatusOr<verbs::Reserve> ReadVerb(const v1::ReserveRequest& message) {
  return verbs::Reserve{.capacity = message.capacity()};
}

inline absl::StatusOr<verbs::Shrink> ReadVerb(const v1::ShrinkRequest& /*message*/) {
  return verbs::Shrink();
}

inline absl::StatusOr<verbs::SetIndex> ReadVerb(const v1::SetIndexRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(const IndexKind index, FromProto(message.index()));
  return verbs::SetIndex{.index = index};
}

inline absl::StatusOr<verbs::GetStats> ReadVerb(const v1::GetStatsRequest& /*message*/) {
  return verbs::GetStats();
}

inline absl::StatusOr<verbs::Clear> ReadVerb(const v1::ClearSessionRequest& /*message*/) {
  return verbs::Clear();
}

inline absl::StatusOr<verbs::AddColumn> ReadVerb(const v1::AddColumnRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(ColumnSpec column, WithContext(FromProto(message.column()),
                                                          ColumnField(message.column().name())));
  return verbs::AddColumn{.column = std::move(column)};
}

inline absl::StatusOr<verbs::DropColumn> ReadVerb(const v1::DropColumnRequest& message) {
  return verbs::DropColumn{.column = message.column()};
}

inline absl::StatusOr<verbs::MoveColumn> ReadVerb(const v1::MoveColumnRequest& message) {
  return verbs::MoveColumn{.column = message.column(),
                           .to = message.on_host() ? Placement::kHost : Placement::kDevice,
                           .leave_state = message.leave_state()};
}

inline absl::StatusOr<verbs::SetFrozen> ReadVerb(const v1::FreezeRequest& /*message*/) {
  return verbs::SetFrozen{.frozen = true};
}

inline absl::StatusOr<verbs::SetFrozen> ReadVerb(const v1::ThawRequest& /*message*/) {
  return verbs::SetFrozen{.frozen = false};
}

inline void WriteColumns(const std::vector<ColumnView>& columns,
                         google::protobuf::RepeatedPtrField<v1::ColumnValues>* messages,
                         ReplyTensors& tensors) {
  for (const auto& [name, values] : columns) {
    v1::ColumnValues* message = messages->Add();
    message->set_name(name);
    tensors.push_back({message->mutable_values(), values});
  }
}

inline void WriteReply(const RowBatchView& batch, v1::RowBatch* reply, ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), batch.rows});
  tensors.push_back({reply->mutable_keys(), batch.keys});
  WriteColumns(batch.columns, reply->mutable_columns(), tensors);
}

inline void WriteReply(const verbs::TableResult& result, v1::InsertResponse* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), result.rows});
  tensors.push_back({reply->mutable_inserted(), result.changed});
  WriteColumns(result.columns, reply->mutable_columns(), tensors);
  if (result.evicted) WriteReply(*result.evicted, reply->mutable_evicted(), tensors);
}

inline void WriteReply(const verbs::TableResult& result, v1::FindResponse* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), result.rows});
  WriteColumns(result.columns, reply->mutable_columns(), tensors);
}

inline void WriteReply(const verbs::TableResult& result, v1::EraseResponse* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_erased(), result.changed});
}

}  // namespace hashery
