#include "client/cpp/client.h"

#include "client/cpp/sessions.h"
#include "engine/core/byte_size.h"

namespace hashery {
namespace {

using internal::Answer;
using internal::Request;
using internal::SetName;

absl::StatusOr<SessionInfo> Create(const internal::Connection& connection, Request& request,
                                   const CreateOptions& options) {
  v1::CreateSessionRequest& create = *request.operation.mutable_create_session();
  create.set_exist_ok(options.exist_ok);
  const SessionKind kind = create.has_grid() ? SessionKind::kGrid : SessionKind::kTable;
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, connection.Run(request));
  return internal::UsableAs(kind, connection, FromProto(answer.outcome.create_session()));
}

// The table's definition as it was last seen. If it has none, the lookup gives the reason.
absl::StatusOr<std::shared_ptr<const SessionInfo>> KnownTable(
    const internal::Connection& connection, const std::string& name) {
  if (auto known = connection.Recall(name)) return known;
  absl::StatusOr<SessionInfo> session = internal::GetSession(connection, name);
  if (absl::IsNotFound(session.status()))
    return std::make_shared<const SessionInfo>(SessionInfo{name});
  HASHERY_RETURN_IF_ERROR(session.status());
  auto table = std::make_shared<const SessionInfo>(*std::move(session));
  connection.Remember(table);
  return table;
}

}  // namespace

absl::StatusOr<Client> Client::Connect(absl::string_view address, const ConnectOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(auto connection, internal::Connection::Open(address, options));
  return Client(std::move(connection));
}

Client Client::WithTimeout(std::optional<std::chrono::milliseconds> timeout) const {
  return Client(connection_->WithTimeout(timeout));
}

absl::StatusOr<ServerInfo> Client::Info() const {
  HASHERY_ASSIGN_OR_RETURN(const v1::ServerInfo info, connection_->GetServerInfo());
  return FromProto(info);
}

TransportKind Client::transport() const { return connection_->transport().kind(); }

absl::StatusOr<StagingTensor> Client::Allocate(const TensorType& type,
                                               const AllocateOptions& options) const {
  constexpr int64_t kLargestAllocation = int64_t{1} << 48;
  HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, WithContext(type.CheckedBytes(), "type"));
  if (bytes > kLargestAllocation)
    return ResourceExhausted("cannot allocate ", FormatByteSize(bytes));
  std::optional<internal::Gpu> gpu;
  if (options.memory == Memory::kGpu) {
    HASHERY_ASSIGN_OR_RETURN(gpu, internal::Gpu::Numbered(options.gpu, options.stream));
  }
  std::shared_ptr<std::byte> memory;
  const auto attempt = [&](internal::Timeout timeout) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(
        memory, connection_->transport().Allocate(bytes, gpu ? &*gpu : nullptr, timeout));
    return absl::OkStatus();
  };
  if (bytes > 0)
    HASHERY_RETURN_IF_ERROR(connection_->retrier().Run(internal::Effect::kRepeatable, attempt));
  return StagingTensor{type, {memory.get(), static_cast<size_t>(bytes)}, options.memory, memory};
}

absl::StatusOr<TableHandle> Client::CreateTable(absl::string_view name, const TableSpec& spec,
                                                const CreateOptions& options) const {
  Request request;
  HASHERY_RETURN_IF_ERROR(SetName(name, request.operation.mutable_create_session()));
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  ToProto(spec, request.operation.mutable_create_session()->mutable_table());
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, Create(*connection_, request, options));
  return TableHandle(connection_, std::move(info));
}

absl::StatusOr<TableHandle> Client::OpenTable(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info,
                           internal::GetSession(*connection_, name, SessionKind::kTable));
  return TableHandle(connection_, std::move(info));
}

absl::StatusOr<std::vector<FindReply>> Client::FindMany(const std::vector<Lookup>& lookups) const {
  std::vector<internal::CallFor<FindReply>> finds;
  finds.reserve(lookups.size());
  for (const auto& [name, keys, options] : lookups) {
    HASHERY_ASSIGN_OR_RETURN(const auto table, KnownTable(*connection_, name));
    finds.push_back(internal::FindCall(*table, keys, options));
  }
  auto many = internal::FindManyCall(finds);
  HASHERY_RETURN_IF_ERROR(many.request.status());
  if (FitsInOneMessage(*connection_, *many.request)) return RunNow(*connection_, std::move(many));
  // Each table answers as of its own moment in any case.
  std::vector<FindReply> replies;
  for (internal::CallFor<FindReply>& find : finds) {
    find.request->gpu = many.request->gpu;
    HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(), RunNow(*connection_, std::move(find)));
  }
  return replies;
}

FutureOf<std::vector<FindReply>> Client::FindManyAsync(std::vector<Lookup> lookups) const {
  const auto promise = std::make_shared<std::promise<absl::StatusOr<std::vector<FindReply>>>>();
  Future future(promise->get_future());
  connection_->transport().workers().Run(
      [client = *this, lookups = std::move(lookups), promise]() mutable {
        // The worker lets go of everything before the caller has the result.
        auto replies = Client(std::move(client)).FindMany(std::exchange(lookups, {}));
        promise->set_value(std::move(replies));
      });
  return future;
}

absl::StatusOr<GridHandle> Client::CreateGrid(absl::string_view name, GridSpec spec,
                                              const CreateOptions& options) const {
  Request request;
  HASHERY_RETURN_IF_ERROR(SetName(name, request.operation.mutable_create_session()));
  if (const double x = spec.voxel_size[0]; spec.voxel_size == Position{x}) spec.voxel_size.fill(x);
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  ToProto(spec, request.operation.mutable_create_session()->mutable_grid());
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, Create(*connection_, request, options));
  return GridHandle(connection_, std::move(info));
}

absl::StatusOr<GridHandle> Client::OpenGrid(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info,
                           internal::GetSession(*connection_, name, SessionKind::kGrid));
  return GridHandle(connection_, std::move(info));
}

absl::StatusOr<std::vector<SessionInfo>> Client::List() const {
  Request request;
  request.operation.mutable_list_sessions();
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, connection_->Run(request));
  std::vector<SessionInfo> sessions;
  for (const v1::Session& session : answer.outcome.list_sessions().sessions()) {
    HASHERY_ASSIGN_OR_RETURN(sessions.emplace_back(), FromProto(session));
  }
  return sessions;
}

absl::StatusOr<SessionInfo> Client::Describe(absl::string_view name) const {
  return internal::GetSession(*connection_, name);
}

absl::Status Client::Clear(absl::string_view name) const {
  Request request;
  HASHERY_RETURN_IF_ERROR(SetName(name, request.operation.mutable_clear_session()));
  return connection_->Run(request).status();
}

absl::Status Client::Delete(absl::string_view name) const {
  Request request;
  HASHERY_RETURN_IF_ERROR(SetName(name, request.operation.mutable_delete_session()));
  return connection_->RunOnce(request);
}

absl::Status Client::Rename(absl::string_view name, absl::string_view new_name,
                            const RenameOptions& options) const {
  Request request;
  v1::RenameSessionRequest& rename = *request.operation.mutable_rename_session();
  HASHERY_RETURN_IF_ERROR(SetName(name, &rename));
  HASHERY_RETURN_IF_ERROR(ValidateName("new name", new_name));
  rename.set_new_name(std::string(new_name));
  rename.set_replace(options.replace);
  return connection_->RunOnce(request);
}

absl::StatusOr<VoxelizeReply> Client::Voxelize(const TensorInput& points,
                                               const VoxelizeSettings& settings,
                                               std::span<const int64_t> row_splits,
                                               const ReadOptions& options) const {
  return RunNow(*connection_, internal::VoxelizeCall(points, settings, row_splits, options));
}

FutureOf<VoxelizeReply> Client::VoxelizeAsync(const TensorInput& points,
                                              const VoxelizeSettings& settings,
                                              std::span<const int64_t> row_splits,
                                              const ReadOptions& options) const {
  return RunLater(connection_, internal::VoxelizeCall(points, settings, row_splits, options));
}

}  // namespace hashery
