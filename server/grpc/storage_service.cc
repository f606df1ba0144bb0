#include "hashery/v1/storage.grpc.pb.h"
#include "proto/convert.h"
#include "server/deadline.h"
#include "server/grpc/grpc_status.h"
#include "server/grpc/services.h"

namespace hashery {
namespace {

// These calls wait for the disk from start to end, so each has one of gRPC's threads to itself.
class StorageService final : public v1::StorageService::Service {
 public:
  explicit StorageService(ServerContext& context)
      : runtime_(context.runtime), admission_(context.admission) {}

  grpc::Status Snapshot(grpc::ServerContext* /*context*/, const v1::SnapshotRequest* request,
                        v1::Session* response) override {
    // It holds a thread as a stream does.
    const absl::StatusOr<Allowance::Share> stream = admission_.AdmitStream();
    if (!stream.ok()) return ToGrpc(stream.status());
    return Answer(runtime_.Snapshot(request->name()), response);
  }

  grpc::Status Backup(grpc::ServerContext* /*context*/, const v1::BackupRequest* request,
                      grpc::ServerWriter<v1::BackupChunk>* writer) override {
    const absl::StatusOr<Allowance::Share> stream = admission_.AdmitStream();
    if (!stream.ok()) return ToGrpc(stream.status());
    absl::StatusOr<hashery::Backup> backup = runtime_.BeginBackup(request->name());
    if (!backup.ok()) return ToGrpc(backup.status());
    v1::BackupChunk chunk;
    chunk.set_estimated_bytes(backup->estimated_bytes());
    return ToGrpc(std::move(*backup).WriteTo([&](Bytes piece) {
      chunk.mutable_data()->assign(reinterpret_cast<const char*>(piece.data()), piece.size());
      return writer->Write(chunk) ? absl::OkStatus() : CallerHasGone();
    }));
  }

  grpc::Status Restore(grpc::ServerContext* context, grpc::ServerReader<v1::RestoreRequest>* reader,
                       v1::Session* response) override {
    return Answer(Receive(*context, *reader), response);
  }

 private:
  static grpc::Status Answer(const absl::StatusOr<SessionInfo>& info, v1::Session* response) {
    if (info.ok()) ToProto(*info, response);
    return ToGrpc(info.status());
  }

  absl::StatusOr<SessionInfo> Receive(const grpc::ServerContext& context,
                                      grpc::ServerReader<v1::RestoreRequest>& reader) {
    HASHERY_ASSIGN_OR_RETURN(const Allowance::Share stream, admission_.AdmitStream());
    v1::RestoreRequest message;
    if (!reader.Read(&message)) return InvalidArgument("the request has no message");
    HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<Upload> upload,
                             runtime_.BeginRestore(message.name(), message.replace()));
    do {
      HASHERY_RETURN_IF_ERROR(upload->Write(BytesIn(message.data())));
    } while (reader.Read(&message));
    if (context.IsCancelled()) return CallerHasGone();
    return upload->Finish();
  }

  Runtime& runtime_;
  Admission& admission_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewStorageService(ServerContext& context) {
  return std::make_unique<StorageService>(context);
}

}  // namespace hashery
