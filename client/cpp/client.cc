#include "client/cpp/client.h"

#include "client/cpp/connection.h"
#include "engine/core/names.h"
#include "engine/core/status.h"
#include "proto/convert.h"

namespace hashery {
namespace {

// Names are checked on this side too, since Protocol Buffers cannot carry text that is not UTF-8.
template <typename Request>
absl::StatusOr<Request> RequestFor(absl::string_view name) {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", name));
  Request request;
  request.set_name(std::string(name));
  return request;
}

template <typename Request>
absl::StatusOr<Request> RequestWithKeys(const internal::Connection& connection,
                                        absl::string_view name, const TensorView& keys,
                                        int64_t other_bytes = 0) {
  HASHERY_RETURN_IF_ERROR(connection.CheckRequestSize(std::ssize(keys.data) + other_bytes));
  HASHERY_ASSIGN_OR_RETURN(Request request, RequestFor<Request>(name));
  ToProto(keys, request.mutable_keys());
  return request;
}

absl::StatusOr<SessionInfo> GetSession(const internal::Connection& connection,
                                       absl::string_view name) {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::GetSessionRequest>(name));
  HASHERY_ASSIGN_OR_RETURN(const v1::Session session, connection.Call(request));
  return FromProto(session);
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

ScanReader::ScanReader(std::unique_ptr<internal::PageStream> stream) : stream_(std::move(stream)) {}
ScanReader::ScanReader(ScanReader&& other) noexcept = default;
ScanReader& ScanReader::operator=(ScanReader&& other) noexcept = default;
ScanReader::~ScanReader() = default;

absl::StatusOr<std::optional<RowsReply>> ScanReader::Next() {
  v1::RowBatch page;
  HASHERY_ASSIGN_OR_RETURN(const bool more, stream_->Next(page));
  std::optional<RowsReply> reply;
  if (more) {
    HASHERY_ASSIGN_OR_RETURN(reply, TakeRowBatch(page));
  }
  return reply;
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

  HASHERY_ASSIGN_OR_RETURN(v1::InsertResponse response, connection_->Call(request));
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
  HASHERY_ASSIGN_OR_RETURN(const auto request,
                           RequestWithKeys<v1::EraseRequest>(*connection_, name(), keys));
  HASHERY_ASSIGN_OR_RETURN(v1::EraseResponse response, connection_->Call(request));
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
  return ScanReader(connection_->Call(request));
}

absl::Status TableHandle::ImportRows(const RowBatchView& batch,
                                     const ImportRowsOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(const int64_t value_bytes, CheckedBytes(batch.columns));
  HASHERY_RETURN_IF_ERROR(connection_->CheckRequestSize(std::ssize(batch.rows.data) +
                                                        std::ssize(batch.keys.data) + value_bytes));
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::ImportRowsRequest>(name()));
  ToProto(batch, request.mutable_batch());
  request.set_end_row(options.end_row);
  return connection_->Call(request).status();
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
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo info, GetSession(*connection_, name()));
  return info.size;
}

absl::StatusOr<Client> Client::Connect(absl::string_view address, const ConnectOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(auto connection, internal::Connection::Open(address, options));
  return Client(std::move(connection));
}

absl::StatusOr<ServerInfo> Client::Info() const {
  HASHERY_ASSIGN_OR_RETURN(const v1::ServerInfo info,
                           connection_->Call(v1::GetServerInfoRequest()));
  return FromProto(info);
}

absl::StatusOr<TableHandle> Client::CreateTable(absl::string_view name, const TableSpec& spec,
                                                const CreateOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::CreateSessionRequest>(name));
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  ToProto(spec, request.mutable_table());
  request.set_exist_ok(options.exist_ok);
  HASHERY_ASSIGN_OR_RETURN(const v1::Session session, connection_->Call(request));
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, FromProto(session));
  return TableHandle(connection_, std::move(info));
}

absl::StatusOr<TableHandle> Client::OpenTable(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, Describe(name));
  return TableHandle(connection_, std::move(info));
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

absl::StatusOr<std::vector<SessionInfo>> Client::List() const {
  HASHERY_ASSIGN_OR_RETURN(const v1::ListSessionsResponse response,
                           connection_->Call(v1::ListSessionsRequest()));
  std::vector<SessionInfo> sessions;
  for (const v1::Session& session : response.sessions()) {
    HASHERY_ASSIGN_OR_RETURN(sessions.emplace_back(), FromProto(session));
  }
  return sessions;
}

absl::StatusOr<SessionInfo> Client::Describe(absl::string_view name) const {
  return GetSession(*connection_, name);
}

absl::Status Client::Clear(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::ClearSessionRequest>(name));
  return connection_->Call(request).status();
}

absl::Status Client::Delete(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::DeleteSessionRequest>(name));
  return connection_->Call(request).status();
}

absl::Status Client::Rename(absl::string_view name, absl::string_view new_name,
                            const RenameOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::RenameSessionRequest>(name));
  HASHERY_RETURN_IF_ERROR(ValidateName("new name", new_name));
  request.set_new_name(std::string(new_name));
  request.set_replace(options.replace);
  return connection_->Call(request).status();
}

absl::StatusOr<VoxelizeReply> Client::Voxelize(const TensorView& points,
                                               const VoxelizeSettings& settings,
                                               std::span<const int64_t> row_splits) const {
  HASHERY_RETURN_IF_ERROR(connection_->CheckRequestSize(
      static_cast<int64_t>(points.data.size() + row_splits.size_bytes())));
  v1::VoxelizeRequest request;
  ToProto(points, request.mutable_points());
  ToProto(settings, request.mutable_settings());
  if (settings.dims() == 1 && settings.range_min.size() != 1) {
    request.mutable_settings()->mutable_voxel_size()->Resize(3, settings.voxel_size.front());
  }
  if (!row_splits.empty()) ToProto(TensorView::Of(row_splits), request.mutable_row_splits());

  HASHERY_ASSIGN_OR_RETURN(v1::VoxelizeResponse response, connection_->Call(request));
  VoxelizeReply reply{.grid_shape = {response.grid_shape().begin(), response.grid_shape().end()},
                      .range_min = {response.range_min().begin(), response.range_min().end()},
                      .dropped = FromProto(response.dropped()),
                      .device = response.device()};
  HASHERY_ASSIGN_OR_RETURN(reply.voxel_coords, TakeTensor(*response.mutable_voxel_coords()));
  HASHERY_ASSIGN_OR_RETURN(reply.point_indices, TakeTensor(*response.mutable_point_indices()));
  HASHERY_ASSIGN_OR_RETURN(reply.point_row_splits,
                           TakeTensor(*response.mutable_point_row_splits()));
  HASHERY_ASSIGN_OR_RETURN(reply.batch_splits, TakeTensor(*response.mutable_batch_splits()));
  return reply;
}

}  // namespace hashery
