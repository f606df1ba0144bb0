#include "client/cpp/calls/sessions.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>
#include <variant>

#include "client/cpp/calls/occupancy_calls.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

absl::Status ReadNothing(const Connection& connection, const SessionInfo& session,
                         SessionKind kind) {
  const OpenedSession opened({session}, OnDataLoss::kIgnore);
  const auto empty_read = [&] {
    const TensorView no_cells{{DType::kInt32, {0, 3}}};
    if (kind == SessionKind::kOccupancy) return MapCellsCall(opened, no_cells, {}).request;
    if (kind == SessionKind::kGrid) return FindCellsCall(opened, no_cells, {}).request;
    return ReadRowsCall(opened, TensorView{{DType::kInt64, {0}}}, {}).request;
  };
  HASHERY_ASSIGN_OR_RETURN(Request read, empty_read());
  if (!session.table.shard.is_whole()) read.AimAt(session.table.shard);
  return connection.Run(read).status();
}

// Passes on a session that is in service and of this kind.
absl::StatusOr<SessionInfo> UsableAs(SessionKind kind, const Connection& connection,
                                     absl::StatusOr<SessionInfo> session,
                                     const Expectation& expectation = {}) {
  if (session.ok() && session->out_of_service) {
    // Only a call for data has the problem's status code. It also waits out a reload.
    HASHERY_RETURN_IF_ERROR(ReadNothing(connection, *session, kind));
    session = GetSession(connection, session->name, expectation);
  }
  if (!session.ok() || session->kind == kind) return session;
  return absl::FailedPreconditionError(absl::StrCat("session ", Quoted(session->name), " is ",
                                                    Noun(session->kind), ", not ", Noun(kind)));
}

CreateOptions Requiring(std::initializer_list<std::pair<const char*, bool>> fields_set,
                        CreateOptions options) {
  std::vector<std::string>& required = options.required_options;
  for (const auto& [field, is_set] : fields_set) {
    if (is_set && std::ranges::count(required, field) == 0) required.emplace_back(field);
  }
  return options;
}

}  // namespace

CreateOptions RequiringWhatIsSet(const TableSpec& spec, CreateOptions options) {
  const TableSpec usual;
  const bool has_defaults = std::ranges::any_of(spec.columns, [](const ColumnSpec& column) {
    return !column.is_state && !std::holds_alternative<std::monostate>(column.default_value);
  });
  return Requiring({{"columns", has_defaults},
                    {"index", spec.index != usual.index},
                    {"max_rows", spec.max_rows != usual.max_rows},
                    {"reuse_rows", spec.reuse_rows != usual.reuse_rows},
                    {"when_full", spec.when_full != usual.when_full},
                    {"evict_by", spec.evict_by != usual.evict_by},
                    {"admit_after", spec.admit_after != usual.admit_after},
                    {"max_candidates", spec.max_candidates != usual.max_candidates},
                    {"ttl_seconds", spec.ttl_seconds != usual.ttl_seconds},
                    {"durability", spec.durability != usual.durability},
                    {"memory_limit_bytes", spec.memory_limit_bytes != usual.memory_limit_bytes},
                    {"track_changes", spec.track_changes}},
                   std::move(options));
}

CreateOptions RequiringWhatIsSet(const GridSpec& spec, CreateOptions options) {
  const GridSpec usual;
  return Requiring({{"index", spec.index != usual.index},
                    {"max_voxels", spec.max_voxels != usual.max_voxels},
                    {"durability", spec.durability != usual.durability},
                    {"memory_limit_bytes", spec.memory_limit_bytes != usual.memory_limit_bytes},
                    {"track_changes", spec.track_changes}},
                   std::move(options));
}

CreateOptions RequiringWhatIsSet(const OccupancySpec& spec, CreateOptions options) {
  const OccupancySpec usual;
  return Requiring({{"index", spec.index != usual.index},
                    {"durability", spec.durability != usual.durability},
                    {"memory_limit_bytes", spec.memory_limit_bytes != usual.memory_limit_bytes},
                    {"track_changes", spec.track_changes}},
                   std::move(options));
}

absl::StatusOr<SessionInfo> CreateSession(
    const Connection& connection, absl::string_view name,
    const std::variant<TableSpec, GridSpec, OccupancySpec>& spec, const CreateOptions& options) {
  Request request;
  v1::CreateSessionRequest& create = *request.operation.mutable_create_session();
  HASHERY_RETURN_IF_ERROR(SetName(name, &create));
  if (const auto* table = std::get_if<TableSpec>(&spec)) ToProto(*table, create.mutable_table());
  if (const auto* grid = std::get_if<GridSpec>(&spec)) ToProto(*grid, create.mutable_grid());
  if (const auto* map = std::get_if<OccupancySpec>(&spec))
    ToProto(*map, create.mutable_occupancy());
  create.set_exist_ok(options.exist_ok);
  for (const std::string& option : options.required_options) {
    HASHERY_RETURN_IF_ERROR(ValidateName("required option", option));
    if (options.exist_ok) create.add_required_options(option);
  }
  const SessionKind kind =
      std::array{SessionKind::kTable, SessionKind::kGrid, SessionKind::kOccupancy}[spec.index()];
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, connection.Run(request));
  return UsableAs(kind, connection, FromProto(answer.outcome.create_session()));
}

absl::StatusOr<SessionInfo> GetSession(const Connection& connection, absl::string_view name,
                                       const Expectation& expectation) {
  Request request{.expectation = expectation};
  HASHERY_RETURN_IF_ERROR(SetName(name, request.operation.mutable_get_session()));
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, connection.Run(request));
  return FromProto(answer.outcome.get_session());
}

absl::StatusOr<SessionInfo> OpenSession(const Connection& connection, absl::string_view name,
                                        SessionKind kind, const Expectation& expectation) {
  return UsableAs(kind, connection, GetSession(connection, name, expectation), expectation);
}

absl::StatusOr<std::vector<SessionInfo>> ListSessions(const Connection& connection) {
  Request request;
  request.operation.mutable_list_sessions();
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, connection.Run(request));
  std::vector<SessionInfo> sessions;
  for (const v1::Session& session : answer.outcome.list_sessions().sessions()) {
    HASHERY_ASSIGN_OR_RETURN(sessions.emplace_back(), FromProto(session));
  }
  return sessions;
}

absl::Status DeleteSession(const Connection& connection, absl::string_view name,
                           const Expectation& expectation) {
  Request request{.expectation = expectation};
  HASHERY_RETURN_IF_ERROR(SetName(name, request.operation.mutable_delete_session()));
  return connection.Run(request).status();
}

absl::Status RenameSession(const Connection& connection, absl::string_view name,
                           absl::string_view new_name, const RenameOptions& options,
                           const Expectation& expectation, std::optional<uint64_t> replaced_id) {
  HASHERY_RETURN_IF_ERROR(ValidateName("new name", new_name));
  Request request{.expectation = expectation};
  v1::RenameSessionRequest& rename = *request.operation.mutable_rename_session();
  HASHERY_RETURN_IF_ERROR(SetName(name, &rename));
  rename.set_new_name(std::string(new_name));
  rename.set_replace(options.replace);
  if (replaced_id) rename.set_replaced_id(*replaced_id);
  return connection.Run(request).status();
}

absl::StatusOr<Expectation> ExpectPresentState(const Connection& connection, absl::string_view name,
                                               Expectation handles) {
  if (connection.options().on_data_loss == OnDataLoss::kIgnore) return handles;
  handles.receipts = handles.receipts ? Receipts::Branch(std::move(handles.receipts))
                                      : std::make_shared<Receipts>();
  HASHERY_RETURN_IF_ERROR(GetSession(connection, name, handles).status());
  return handles;
}

absl::StatusOr<SessionInfo> SnapshotSession(const Connection& connection, absl::string_view name,
                                            const Expectation& handles) {
  v1::SnapshotRequest request;
  HASHERY_RETURN_IF_ERROR(SetName(name, &request));
  HASHERY_RETURN_IF_ERROR(connection.transport().grpc().status());
  HASHERY_ASSIGN_OR_RETURN(Expectation present, ExpectPresentState(connection, name, handles));
  present.WriteTo(*request.mutable_expect());
  v1::Session session;
  const auto attempt = [&](Timeout timeout) {
    return connection.OnPrimary([&](GrpcChannels& channels) -> absl::Status {
      HASHERY_ASSIGN_OR_RETURN(session, channels.Snapshot(request, timeout));
      return absl::OkStatus();
    });
  };
  const absl::Status saved = connection.retrier().Run(Effect::kRepeatable, attempt);
  if (absl::IsDataLoss(saved)) present.NoteLoss();
  HASHERY_RETURN_IF_ERROR(saved);
  return FromProto(session);
}

absl::StatusOr<Hold> Hold::Take(const Connection& connection, absl::string_view name) {
  v1::HoldRequest request;
  HASHERY_RETURN_IF_ERROR(SetName(name, &request));
  if (connection.transport().grpc().ok()) {
    auto stream = std::make_shared<Stream>(
        connection.shared_from_this(), request.name(),
        [request](Transport& server, Timeout timeout) { return server.Replies(request, timeout); });
    v1::Session message;
    const absl::StatusOr<bool> is_held = stream->Next(message);
    if (is_held.value_or(false)) {
      HASHERY_ASSIGN_OR_RETURN(SessionInfo session, FromProto(message));
      return Hold(std::move(session), std::move(stream));
    }
    if (IsUnanswered(is_held.status())) return is_held.status();
  }
  HASHERY_ASSIGN_OR_RETURN(SessionInfo session, GetSession(connection, name));
  return Hold(std::move(session), nullptr);
}

}  // namespace hashery::internal
