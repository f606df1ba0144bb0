// Client::Backup and Client::Restore.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "client/cpp/calls/servers.h"
#include "client/cpp/calls/sessions.h"
#include "client/cpp/client.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/bytes/output_file.h"
#include "proto/convert.h"

namespace hashery {
namespace {

constexpr int64_t kRestorePieceBytes = int64_t{1} << 20;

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

absl::StatusOr<std::shared_ptr<const internal::Connection>> ServerOfBackups(
    const internal::Servers& servers) {
  if (!servers.is_sharded()) return servers.connections().front();
  return absl::FailedPreconditionError(absl::StrCat(
      "a backup holds one shard, and this client has ", servers.count(),
      " servers; connect to each alone, and back up or restore its shard with a file of its own"));
}

}  // namespace

absl::StatusOr<BackupReply> Client::Backup(absl::string_view name, const std::string& path,
                                           const BackupOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(const auto connection, ServerOfBackups(*servers_));
  v1::BackupRequest request;
  HASHERY_RETURN_IF_ERROR(internal::SetName(name, &request));
  const std::string file_name = formats::OutputName(path);
  HASHERY_ASSIGN_OR_RETURN(
      const auto file,
      WithContext(formats::OutputFile::Create(path, formats::OutputFile::Readers::kOwner),
                  file_name));
  const auto handle = servers_->Recall(request.name());
  HASHERY_ASSIGN_OR_RETURN(internal::Expectation present,
                           ExpectPresentState(*connection, name, ExpectationOf(handle.get())));
  present.WriteTo(*request.mutable_expect());
  internal::ReplyStream<google::protobuf::Message> chunks(
      connection, request.name(), [&](internal::Transport& server, internal::Timeout timeout) {
        return server.Replies(request, timeout);
      });
  BackupReply reply;
  for (v1::BackupChunk chunk;;) {
    const absl::StatusOr<bool> more = chunks.Next(chunk);
    if (absl::IsDataLoss(more.status())) present.NoteLoss();
    HASHERY_RETURN_IF_ERROR(more.status());
    if (!*more) break;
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
  HASHERY_ASSIGN_OR_RETURN(const auto connection, ServerOfBackups(*servers_));
  v1::RestoreRequest piece;
  HASHERY_RETURN_IF_ERROR(internal::SetName(name, &piece));
  piece.set_replace(options.replace);
  const std::string file_name = formats::DisplayName(path);
  HASHERY_ASSIGN_OR_RETURN(const auto file, WithContext(formats::InputFile::Open(path), file_name));
  const internal::Retrier& retrier = connection->retrier();
  HASHERY_RETURN_IF_ERROR(
      retrier.Run(internal::Effect::kRepeatable,
                  [&](internal::Timeout timeout) { return connection->ProbePrimary(timeout); }));
  const int64_t piece_bytes =
      std::min(kRestorePieceBytes, connection->transport().max_message_bytes() / 2);
  const auto send = [&](internal::WritePiece write) {
    // An empty file is sent too, for the server to refuse.
    for (int64_t sent = 0; sent == 0 || sent < file->size(); sent += piece_bytes) {
      // Not after the last piece, when it would be too late to stop.
      HASHERY_RETURN_IF_ERROR(Report(options.progress, sent, file->size()));
      HASHERY_ASSIGN_OR_RETURN(*piece.mutable_data(),
                               WithContext(file->ReadUpTo(sent, piece_bytes), file_name));
      if (!write(piece)) break;
      piece.Clear();
    }
    return absl::OkStatus();
  };
  // A restore is sent only once, and may have been applied if the sending began.
  auto effect = internal::Effect::kRepeatable;
  absl::Status status;
  absl::StatusOr<v1::Session> session;
  const absl::Status restored = connection->OnPrimary([&](internal::GrpcChannels& channels) {
    session = channels.Restore(
        [&](internal::WritePiece write) {
          effect = internal::Effect::kWrite;
          return status = send(write);
        },
        retrier.timeout());
    return session.status();
  });
  if (status.ok()) status = retrier.Explain(effect, restored);
  if (absl::IsDataLoss(status)) return WithContext(status, file_name);
  HASHERY_RETURN_IF_ERROR(status);
  return FromProto(*session);
}

}  // namespace hashery
