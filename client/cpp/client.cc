#include "client/cpp/client.h"

#include <algorithm>
#include <cstdlib>

#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/sessions.h"
#include "client/cpp/shards/sharded_tables.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "proto/convert.h"

namespace hashery {

std::string DefaultServerAddress() {
  const char* address = std::getenv("HASHERY_SERVER");
  return address != nullptr && *address != 0 ? address : std::string(kDefaultServerAddress);
}

absl::string_view Name(TransportKind transport) {
  if (transport == TransportKind::kAuto) return "auto";
  if (transport == TransportKind::kInProcess) return "in_process";
  return transport == TransportKind::kGrpc ? "grpc" : "same_host";
}

absl::StatusOr<TransportKind> ParseTransportKind(absl::string_view name) {
  for (const auto kind : {TransportKind::kAuto, TransportKind::kGrpc, TransportKind::kSameHost}) {
    if (Name(kind) == name) return kind;
  }
  return InvalidArgument("got ", Quoted(name), ", expected auto, grpc or same_host");
}

absl::StatusOr<Client> Client::Connect(absl::string_view address, const ConnectOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(auto servers, internal::Servers::Open(address, options));
  return Client(std::move(servers));
}

Client Client::WithTimeout(std::optional<std::chrono::milliseconds> timeout) const {
  return Client(servers_->WithTimeout(timeout));
}

std::string Client::address() const {
  return absl::StrJoin(servers_->connections(), ",", [](std::string* list, const auto& connection) {
    *list += connection->address();
  });
}

int Client::shard_count() const { return servers_->count(); }

std::vector<Client> Client::shards() const {
  std::vector<Client> clients;
  for (const auto& connection : servers_->connections()) {
    clients.push_back(Client(std::make_shared<internal::Servers>(std::vector{connection})));
  }
  return clients;
}

absl::StatusOr<ServerInfo> Client::Info() const {
  internal::Request request;
  request.operation.mutable_get_server_info();
  HASHERY_ASSIGN_OR_RETURN(const internal::Answer answer, Dispatch(servers_, nullptr, request));
  return FromProto(answer.outcome.get_server_info());
}

absl::StatusOr<ServerInfo> Client::Promote(bool force) const {
  internal::Request request;
  request.operation.mutable_promote()->set_force(force);
  HASHERY_ASSIGN_OR_RETURN(const internal::Answer answer, Dispatch(servers_, nullptr, request));
  return FromProto(answer.outcome.promote());
}

absl::StatusOr<ServerInfo> Client::SetStandby(absl::string_view address, bool force) const {
  internal::Request request;
  request.operation.mutable_set_standby()->set_address(std::string(address));
  request.operation.mutable_set_standby()->set_force(force);
  HASHERY_ASSIGN_OR_RETURN(const internal::Answer answer, Dispatch(servers_, nullptr, request));
  return FromProto(answer.outcome.set_standby());
}

TransportKind Client::transport() const {
  const bool has_grpc = std::ranges::any_of(servers_->connections(), [](const auto& connection) {
    return connection->transport().kind() == TransportKind::kGrpc;
  });
  return has_grpc ? TransportKind::kGrpc : servers_->at(0).transport().kind();
}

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
  const internal::Gpu* const holder = gpu ? &*gpu : nullptr;
  const internal::Connection& connection = servers_->at(0);
  std::shared_ptr<std::byte> memory;
  const auto attempt = [&](internal::Timeout timeout) -> absl::Status {
    internal::Transport& carrier = connection.transport();
    // No shard could read in place what is yet to be split.
    HASHERY_ASSIGN_OR_RETURN(memory, servers_->is_sharded()
                                         ? carrier.AllocatePrivate(bytes, holder)
                                         : carrier.Allocate(bytes, holder, timeout));
    return absl::OkStatus();
  };
  if (bytes > 0)
    HASHERY_RETURN_IF_ERROR(connection.retrier().Run(internal::Effect::kRepeatable, attempt));
  return StagingTensor{type, {memory.get(), static_cast<size_t>(bytes)}, options.memory, memory};
}

absl::StatusOr<TableHandle> Client::CreateTable(absl::string_view name, const TableSpec& spec,
                                                const CreateOptions& options) const {
  TableSpec whole = spec;
  if (spec.string_keys && spec.key == TableSpec().key) whole.key = StringKeyType();
  HASHERY_RETURN_IF_ERROR(ValidateForShards(whole, servers_->count()));
  const CreateOptions strict = internal::RequiringWhatIsSet(whole, options);
  if (servers_->is_sharded()) {
    HASHERY_ASSIGN_OR_RETURN(const auto shards, CreateShards(*servers_, name, whole, strict));
    return TableHandle(servers_, servers_->Remember(shards));
  }
  HASHERY_ASSIGN_OR_RETURN(const auto table, CreateSession(servers_->at(0), name, whole, strict));
  return TableHandle(servers_, servers_->Remember({table}));
}

absl::StatusOr<TableHandle> Client::OpenTable(absl::string_view name,
                                              const OpenOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(const auto shards, OpenTableOn(*servers_, name));
  return TableHandle(servers_, servers_->Remember(shards, options));
}

absl::StatusOr<GridHandle> Client::CreateGrid(absl::string_view name, GridSpec spec,
                                              const CreateOptions& options) const {
  if (servers_->is_sharded()) return GridsAreNotSharded(*servers_);
  if (const double x = spec.voxel_size[0]; spec.voxel_size == Position{x}) spec.voxel_size.fill(x);
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  HASHERY_ASSIGN_OR_RETURN(
      const auto grid,
      CreateSession(servers_->at(0), name, spec, internal::RequiringWhatIsSet(spec, options)));
  return GridHandle(servers_, servers_->Remember({grid}));
}

absl::StatusOr<GridHandle> Client::OpenGrid(absl::string_view name,
                                            const OpenOptions& options) const {
  if (servers_->is_sharded()) return GridsAreNotSharded(*servers_);
  HASHERY_ASSIGN_OR_RETURN(const auto grid, OpenSession(servers_->at(0), name, SessionKind::kGrid));
  return GridHandle(servers_, servers_->Remember({grid}, options));
}

absl::StatusOr<OccupancyHandle> Client::CreateOccupancy(absl::string_view name,
                                                        const OccupancySpec& spec,
                                                        const CreateOptions& options) const {
  if (servers_->is_sharded()) return GridsAreNotSharded(*servers_);
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  HASHERY_ASSIGN_OR_RETURN(
      const auto map,
      CreateSession(servers_->at(0), name, spec, internal::RequiringWhatIsSet(spec, options)));
  return OccupancyHandle(servers_, servers_->Remember({map}));
}

absl::StatusOr<OccupancyHandle> Client::OpenOccupancy(absl::string_view name,
                                                      const OpenOptions& options) const {
  if (servers_->is_sharded()) return GridsAreNotSharded(*servers_);
  HASHERY_ASSIGN_OR_RETURN(const auto map,
                           OpenSession(servers_->at(0), name, SessionKind::kOccupancy));
  return OccupancyHandle(servers_, servers_->Remember({map}, options));
}

absl::StatusOr<std::vector<SessionInfo>> Client::List() const {
  return servers_->is_sharded() ? ListShards(*servers_) : ListSessions(servers_->at(0));
}

absl::StatusOr<SessionInfo> Client::Describe(absl::string_view name) const {
  return servers_->is_sharded() ? DescribeShards(*servers_, name)
                                : GetSession(servers_->at(0), name);
}

absl::Status Client::Clear(absl::string_view name) const {
  internal::Request request;
  HASHERY_RETURN_IF_ERROR(internal::SetName(name, request.operation.mutable_clear_session()));
  return Dispatch(servers_, nullptr, request).status();
}

absl::Status Client::Delete(absl::string_view name) const {
  return servers_->is_sharded() ? DeleteShards(*servers_, name)
                                : DeleteSession(servers_->at(0), name);
}

absl::Status Client::Rename(absl::string_view name, absl::string_view new_name,
                            const RenameOptions& options) const {
  return RenameOn(*servers_, name, new_name, options, servers_->Recall(std::string(name)).get());
}

absl::StatusOr<SessionInfo> Client::Snapshot(absl::string_view name) const {
  const auto handle = servers_->Recall(std::string(name));
  return servers_->is_sharded()
             ? SnapshotShards(*servers_, name, handle.get())
             : SnapshotSession(servers_->at(0), name, ExpectationOf(handle.get()));
}

absl::StatusOr<VoxelizeReply> Client::Voxelize(const TensorInput& points,
                                               const VoxelizeSettings& settings,
                                               std::span<const int64_t> row_splits,
                                               const ReadOptions& options) const {
  return RunNow(servers_, nullptr, internal::VoxelizeCall(points, settings, row_splits, options));
}

FutureOf<VoxelizeReply> Client::VoxelizeAsync(const TensorInput& points,
                                              const VoxelizeSettings& settings,
                                              std::span<const int64_t> row_splits,
                                              const ReadOptions& options) const {
  return RunLater(servers_, nullptr, internal::VoxelizeCall(points, settings, row_splits, options));
}

}  // namespace hashery
