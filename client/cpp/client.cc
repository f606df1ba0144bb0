#include "client/cpp/client.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "client/cpp/requests.h"
#include "client/formats/byte_source.h"
#include "client/formats/output_file.h"

namespace hashery {
namespace {

using internal::RequestFor;

absl::StatusOr<SessionInfo> Create(const internal::Connection& connection,
                                   v1::CreateSessionRequest request, const CreateOptions& options) {
  request.set_exist_ok(options.exist_ok);
  HASHERY_ASSIGN_OR_RETURN(const v1::Session session, connection.Write(request));
  return internal::UsableAs(request.has_grid() ? SessionKind::kGrid : SessionKind::kTable,
                            connection, FromProto(session));
}

absl::Status Report(const TransferProgress& progress, int64_t done, int64_t total) {
  return progress ? progress(done, total) : absl::OkStatus();
}

// Until then, a power cut can take back the file's name.
absl::Status FlushFolderOf(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // A folder that may be written and not read cannot be flushed.
  if (descriptor < 0 && errno == EACCES) return absl::OkStatus();
  absl::Status status;
  if (descriptor < 0 || (fsync(descriptor) != 0 && errno != EINVAL)) {
    status = formats::FileError("cannot flush its folder");
  }
  if (descriptor >= 0) close(descriptor);
  return status;
}

}  // namespace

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
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, Create(*connection_, std::move(request), options));
  return TableHandle(connection_, std::move(info));
}

absl::StatusOr<TableHandle> Client::OpenTable(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info,
                           internal::GetSession(*connection_, name, SessionKind::kTable));
  return TableHandle(connection_, std::move(info));
}

absl::StatusOr<GridHandle> Client::CreateGrid(absl::string_view name, GridSpec spec,
                                              const CreateOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::CreateSessionRequest>(name));
  if (const double x = spec.voxel_size[0]; spec.voxel_size == Position{x}) spec.voxel_size.fill(x);
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  ToProto(spec, request.mutable_grid());
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, Create(*connection_, std::move(request), options));
  return GridHandle(connection_, std::move(info));
}

absl::StatusOr<GridHandle> Client::OpenGrid(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info,
                           internal::GetSession(*connection_, name, SessionKind::kGrid));
  return GridHandle(connection_, std::move(info));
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
  return internal::GetSession(*connection_, name);
}

absl::Status Client::Clear(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::ClearSessionRequest>(name));
  return connection_->Write(request).status();
}

absl::Status Client::Delete(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::DeleteSessionRequest>(name));
  return connection_->WriteOnce(request);
}

absl::Status Client::Rename(absl::string_view name, absl::string_view new_name,
                            const RenameOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::RenameSessionRequest>(name));
  HASHERY_RETURN_IF_ERROR(ValidateName("new name", new_name));
  request.set_new_name(std::string(new_name));
  request.set_replace(options.replace);
  return connection_->WriteOnce(request);
}

absl::StatusOr<SessionInfo> Client::Snapshot(absl::string_view name) const {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::SnapshotRequest>(name));
  HASHERY_ASSIGN_OR_RETURN(const v1::Session session, connection_->Call(request));
  return FromProto(session);
}

absl::StatusOr<BackupReply> Client::Backup(absl::string_view name, const std::string& path,
                                           const BackupOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::BackupRequest>(name));
  const std::string file_name = formats::OutputName(path);
  HASHERY_ASSIGN_OR_RETURN(const auto file,
                           WithContext(formats::OutputFile::Create(path), file_name));
  internal::Connection::Stream<v1::BackupRequest, v1::BackupChunk> chunks(connection_,
                                                                          std::move(request));
  BackupReply reply;
  for (v1::BackupChunk chunk;;) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, chunks.Next(chunk));
    if (!more) break;
    HASHERY_RETURN_IF_ERROR(WithContext(file->Write(chunk.data()), file_name));
    reply.bytes += std::ssize(chunk.data());
    HASHERY_RETURN_IF_ERROR(
        Report(options.progress, reply.bytes, std::max(reply.bytes, chunk.estimated_bytes())));
  }
  HASHERY_RETURN_IF_ERROR(WithContext(file->Commit(), file_name));
  if (path != "-") HASHERY_RETURN_IF_ERROR(WithContext(FlushFolderOf(path), file_name));
  return reply;
}

absl::StatusOr<SessionInfo> Client::Restore(absl::string_view name, const std::string& path,
                                            const RestoreOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto piece, RequestFor<v1::RestoreRequest>(name));
  piece.set_replace(options.replace);
  const std::string file_name = formats::DisplayName(path);
  HASHERY_ASSIGN_OR_RETURN(const auto file, WithContext(formats::InputFile::Open(path), file_name));
  const auto send = [&](internal::Upload& upload, int64_t piece_bytes) {
    // An empty file is sent too, for the server to refuse.
    for (int64_t sent = 0; sent == 0 || sent < file->size(); sent += piece_bytes) {
      // Not after the last piece, when it would be too late to stop.
      HASHERY_RETURN_IF_ERROR(Report(options.progress, sent, file->size()));
      HASHERY_ASSIGN_OR_RETURN(*piece.mutable_data(),
                               WithContext(file->ReadUpTo(sent, piece_bytes), file_name));
      if (!upload.Write(piece)) break;
      piece.Clear();
    }
    return absl::OkStatus();
  };
  const absl::StatusOr<v1::Session> session = connection_->Restore(send);
  if (absl::IsDataLoss(session.status())) return WithContext(session.status(), file_name);
  HASHERY_RETURN_IF_ERROR(session.status());
  return FromProto(*session);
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
  HASHERY_ASSIGN_OR_RETURN(reply.batch_splits, TakeTensor(*response.mutable_batch_splits()));
  for (const auto& [is_wanted, message, tensor] :
       {std::tuple(settings.ragged, response.mutable_point_indices(), &reply.point_indices),
        {settings.ragged, response.mutable_point_row_splits(), &reply.point_row_splits},
        {settings.dense, response.mutable_voxels(), &reply.voxels},
        {settings.dense || settings.means, response.mutable_counts(), &reply.counts},
        {settings.means, response.mutable_means(), &reply.means},
        {settings.point_voxels, response.mutable_point_voxels(), &reply.point_voxels}}) {
    if (!is_wanted) continue;
    HASHERY_ASSIGN_OR_RETURN(*tensor, TakeTensor(*message));
  }
  return reply;
}

}  // namespace hashery
