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

}  // namespace

const Tensor* FindReply::column(absl::string_view name) const {
  for (const Column& candidate : columns) {
    if (candidate.name == name) return &candidate.values;
  }
  return nullptr;
}

absl::StatusOr<InsertReply> TableHandle::Insert(const TensorView& keys,
                                                const std::vector<ColumnView>& columns,
                                                const InsertOptions& options) const {
  int64_t value_bytes = 0;
  for (const ColumnView& column : columns) {
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", column.name));
    value_bytes += std::ssize(column.values.data);
  }
  HASHERY_ASSIGN_OR_RETURN(
      auto request, RequestWithKeys<v1::InsertRequest>(*connection_, name(), keys, value_bytes));
  for (const ColumnView& column : columns) ToProto(column, request.add_columns());
  request.set_on_conflict(ToProto(options.on_conflict));

  HASHERY_ASSIGN_OR_RETURN(v1::InsertResponse response, connection_->Call(request));
  InsertReply reply;
  HASHERY_ASSIGN_OR_RETURN(reply.rows, TakeTensor(*response.mutable_rows()));
  HASHERY_ASSIGN_OR_RETURN(reply.inserted, TakeTensor(*response.mutable_inserted()));
  return reply;
}

absl::StatusOr<FindReply> TableHandle::Find(const TensorView& keys,
                                            const FindOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request,
                           RequestWithKeys<v1::FindRequest>(*connection_, name(), keys));
  if (options.columns) {
    v1::ColumnSelection* selection = request.mutable_columns();
    for (const std::string& column : *options.columns) {
      HASHERY_RETURN_IF_ERROR(ValidateName("column name", column));
      selection->add_names(column);
    }
  }

  HASHERY_ASSIGN_OR_RETURN(v1::FindResponse response, connection_->Call(request));
  FindReply reply;
  HASHERY_ASSIGN_OR_RETURN(reply.rows, TakeTensor(*response.mutable_rows()));
  for (v1::ColumnValues& column : *response.mutable_columns()) {
    HASHERY_ASSIGN_OR_RETURN(Tensor values, TakeTensor(*column.mutable_values()));
    reply.columns.push_back({column.name(), std::move(values)});
  }
  return reply;
}

absl::StatusOr<EraseReply> TableHandle::Erase(const TensorView& keys) const {
  HASHERY_ASSIGN_OR_RETURN(const auto request,
                           RequestWithKeys<v1::EraseRequest>(*connection_, name(), keys));
  HASHERY_ASSIGN_OR_RETURN(v1::EraseResponse response, connection_->Call(request));
  EraseReply reply;
  HASHERY_ASSIGN_OR_RETURN(reply.erased, TakeTensor(*response.mutable_erased()));
  return reply;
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
