#include "client/cpp/table_handle.h"

#include "client/cpp/client.h"
#include "client/cpp/requests.h"

namespace hashery {
namespace {

using internal::RequestFor;

template <typename Request>
absl::StatusOr<Request> RequestWithKeys(const internal::Connection& connection,
                                        absl::string_view name, const TensorView& keys,
                                        int64_t other_bytes = 0) {
  HASHERY_RETURN_IF_ERROR(connection.CheckRequestSize(std::ssize(keys.data) + other_bytes));
  HASHERY_ASSIGN_OR_RETURN(Request request, RequestFor<Request>(name));
  ToProto(keys, request.mutable_keys());
  return request;
}

absl::Status Select(const std::vector<std::string>& names, v1::ColumnSelection* selection) {
  for (const std::string& name : names) {
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
    selection->add_names(name);
  }
  return absl::OkStatus();
}

template <typename Request>
absl::StatusOr<Request> RequestWithSelection(
    absl::string_view name, const std::optional<std::vector<std::string>>& columns) {
  HASHERY_ASSIGN_OR_RETURN(Request request, RequestFor<Request>(name));
  if (columns) HASHERY_RETURN_IF_ERROR(Select(*columns, request.mutable_columns()));
  return request;
}

absl::StatusOr<v1::FindRequest> FindRequestFor(absl::string_view name, const TensorView& keys,
                                               const FindOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(auto request,
                           RequestWithSelection<v1::FindRequest>(name, options.columns));
  ToProto(keys, request.mutable_keys());
  return request;
}

// Checks the names, and adds up the values' bytes.
absl::StatusOr<int64_t> CheckedBytes(const std::vector<ColumnView>& columns) {
  int64_t bytes = 0;
  for (const ColumnView& column : columns) {
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", column.name));
    bytes += std::ssize(column.values.data);
  }
  return bytes;
}

template <typename Reply, typename Message>
absl::StatusOr<Reply> TakeRowsAndColumns(Message& message) {
  Reply reply;
  HASHERY_ASSIGN_OR_RETURN(reply.rows, TakeTensor(*message.mutable_rows()));
  for (v1::ColumnValues& column : *message.mutable_columns()) {
    HASHERY_ASSIGN_OR_RETURN(Tensor values, TakeTensor(*column.mutable_values()));
    reply.columns.push_back({column.name(), std::move(values)});
  }
  return reply;
}

absl::StatusOr<RowsReply> TakeRowBatch(v1::RowBatch& message) {
  HASHERY_ASSIGN_OR_RETURN(RowsReply reply, TakeRowsAndColumns<RowsReply>(message));
  HASHERY_ASSIGN_OR_RETURN(reply.keys, TakeTensor(*message.mutable_keys()));
  return reply;
}

absl::StatusOr<TableStats> ToStats(const absl::StatusOr<v1::TableStats>& response) {
  HASHERY_RETURN_IF_ERROR(response.status());
  return FromProto(*response);
}

}  // namespace

const Tensor* ReplyColumns::column(absl::string_view name) const {
  for (const Column& candidate : columns) {
    if (candidate.name == name) return &candidate.values;
  }
  return nullptr;
}

RowBatchView RowsReply::view() const {
  RowBatchView batch{rows.view(), keys.view()};
  for (const auto& [name, values] : columns) batch.columns.push_back({name, values.view()});
  return batch;
}

absl::StatusOr<InsertReply> TableHandle::Insert(const TensorView& keys,
                                                const std::vector<ColumnView>& columns,
                                                const InsertOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(const int64_t value_bytes, CheckedBytes(columns));
  HASHERY_ASSIGN_OR_RETURN(
      auto request, RequestWithKeys<v1::InsertRequest>(*connection_, name(), keys, value_bytes));
  for (const ColumnView& column : columns) ToProto(column, request.add_columns());
  request.set_on_conflict(ToProto(options.on_conflict));
  request.set_on_missing(ToProto(options.on_missing));
  request.set_return_evicted(options.return_evicted);
  if (!options.return_columns.empty()) {
    HASHERY_RETURN_IF_ERROR(Select(options.return_columns, request.mutable_return_columns()));
  }

  HASHERY_ASSIGN_OR_RETURN(v1::InsertResponse response, connection_->Write(request));
  HASHERY_ASSIGN_OR_RETURN(InsertReply reply, TakeRowsAndColumns<InsertReply>(response));
  HASHERY_ASSIGN_OR_RETURN(reply.inserted, TakeTensor(*response.mutable_inserted()));
  if (response.has_evicted()) {
    HASHERY_ASSIGN_OR_RETURN(reply.evicted, TakeRowBatch(*response.mutable_evicted()));
  }
  return reply;
}

absl::StatusOr<FindReply> TableHandle::Find(const TensorView& keys,
                                            const FindOptions& options) const {
  HASHERY_RETURN_IF_ERROR(connection_->CheckRequestSize(std::ssize(keys.data)));
  HASHERY_ASSIGN_OR_RETURN(const auto request, FindRequestFor(name(), keys, options));
  HASHERY_ASSIGN_OR_RETURN(v1::FindResponse response, connection_->Call(request));
  return TakeRowsAndColumns<FindReply>(response);
}

absl::StatusOr<EraseReply> TableHandle::Erase(const TensorView& keys) const {
  HASHERY_ASSIGN_OR_RETURN(auto request,
                           RequestWithKeys<v1::EraseRequest>(*connection_, name(), keys));
  HASHERY_ASSIGN_OR_RETURN(v1::EraseResponse response, connection_->Write(request));
  EraseReply reply;
  HASHERY_ASSIGN_OR_RETURN(reply.erased, TakeTensor(*response.mutable_erased()));
  return reply;
}

absl::StatusOr<RowsReply> TableHandle::ReadRows(const TensorView& rows,
                                                const FindOptions& options) const {
  HASHERY_RETURN_IF_ERROR(connection_->CheckRequestSize(std::ssize(rows.data)));
  HASHERY_ASSIGN_OR_RETURN(auto request,
                           RequestWithSelection<v1::ReadRowsRequest>(name(), options.columns));
  ToProto(rows, request.mutable_rows());
  HASHERY_ASSIGN_OR_RETURN(v1::RowBatch response, connection_->Call(request));
  return TakeRowBatch(response);
}

absl::StatusOr<ScanReader> TableHandle::Scan(const ScanOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request,
                           RequestWithSelection<v1::ScanRequest>(name(), options.columns));
  request.set_page_rows(options.page_rows);
  return ScanReader(internal::Pages(connection_, std::move(request), TakeRowBatch));
}

absl::Status TableHandle::ImportRows(const RowBatchView& batch,
                                     const ImportRowsOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(const int64_t value_bytes, CheckedBytes(batch.columns));
  HASHERY_RETURN_IF_ERROR(connection_->CheckRequestSize(std::ssize(batch.rows.data) +
                                                        std::ssize(batch.keys.data) + value_bytes));
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::ImportRowsRequest>(name()));
  ToProto(batch, request.mutable_batch());
  request.set_end_row(options.end_row);
  return connection_->Write(request).status();
}

absl::StatusOr<TableStats> TableHandle::Stats() const {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::GetStatsRequest>(name()));
  return ToStats(connection_->Call(request));
}

absl::StatusOr<TableStats> TableHandle::Reserve(int64_t capacity) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::ReserveRequest>(name()));
  request.set_capacity(capacity);
  return ToStats(connection_->Call(request));
}

absl::StatusOr<TableStats> TableHandle::Shrink() const {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::ShrinkRequest>(name()));
  return ToStats(connection_->Call(request));
}

absl::StatusOr<TableStats> TableHandle::SetIndex(IndexKind index) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::SetIndexRequest>(name()));
  request.set_index(ToProto(index));
  return ToStats(connection_->Call(request));
}

absl::StatusOr<int64_t> TableHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo info,
                           internal::GetSession(*connection_, name(), SessionKind::kTable));
  return info.size;
}

absl::StatusOr<std::vector<FindReply>> Client::FindMany(const std::vector<Lookup>& lookups) const {
  int64_t bytes = 0;
  for (const Lookup& lookup : lookups) bytes += std::ssize(lookup.keys.data);
  HASHERY_RETURN_IF_ERROR(connection_->CheckRequestSize(bytes));
  v1::FindManyRequest request;
  for (const auto& [table, keys, options] : lookups) {
    HASHERY_ASSIGN_OR_RETURN(*request.add_finds(), FindRequestFor(table, keys, options));
  }
  HASHERY_ASSIGN_OR_RETURN(v1::FindManyResponse response, connection_->Call(request));
  std::vector<FindReply> replies;
  for (v1::FindResponse& find : *response.mutable_finds()) {
    HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(), TakeRowsAndColumns<FindReply>(find));
  }
  return replies;
}

}  // namespace hashery
