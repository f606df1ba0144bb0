#include <chrono>
#include <string>
#include <thread>

#include "absl/strings/ascii.h"
#include "engine/storage/descriptors.h"
#include "hashery/v1/storage.grpc.pb.h"
#include "proto/convert.h"
#include "proto/grpc_bytes.h"
#include "server/expectations.h"
#include "server/grpc/grpc_call.h"
#include "server/grpc/services.h"

namespace hashery {
namespace {

// These calls wait from start to end, so each has one of gRPC's threads to itself, and
// counts as a stream.
class StorageService final : public v1::StorageService::Service {
 public:
  explicit StorageService(ServerContext& context) : context_(context), runtime_(context.runtime) {
    ReadOwnRequest("Snapshot", Right::kAdmin, &StorageService::RunSnapshot);
    ReadOwnRequest("Backup", Right::kRead, &StorageService::RunBackup);
    ReadOwnRequest("Hold", Right::kRead, &StorageService::RunHold);
  }

  grpc::Status Restore(grpc::ServerContext* rpc, grpc::ServerReader<v1::RestoreRequest>* reader,
                       v1::Session* response) override {
    return Serve("restore", *rpc, [&](const Credential& credential) -> absl::Status {
      Arrivals::Arrival arrival(context_.arrivals, *rpc, Arrivals::Kind::kStream);
      v1::RestoreRequest message;
      if (!reader->Read(&message)) return InvalidArgument("the request has no message");
      const auto check = [&, name = message.name()] {
        return context_.tokens.Check(credential, Right::kAdmin, name);
      };
      HASHERY_RETURN_IF_ERROR(check());
      HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<Upload> upload,
                               runtime_.BeginRestore(message.name(), message.replace()));
      do {
        HASHERY_RETURN_IF_ERROR(check());
        HASHERY_RETURN_IF_ERROR(upload->Write(BytesIn(message.data())));
      } while (reader->Read(&message));
      if (!arrival.End() || rpc->IsCancelled()) return CallerHasGone();
      HASHERY_RETURN_IF_ERROR(check());
      return Describe(upload->Finish(), response);
    });
  }

 private:
  template <typename Reply>
  using RawStream = grpc::ServerSplitStreamer<grpc::ByteBuffer, Reply>;
  // Checks that the caller still has its right, since tokens may change during a long call.
  using CheckRight = absl::FunctionRef<absl::Status()>;

  static constexpr std::chrono::milliseconds kHoldPollInterval{10};

  absl::Status RunSnapshot(const grpc::ServerContext& /*rpc*/, CheckRight /*check*/,
                           const v1::SnapshotRequest& request, RawStream<v1::Session>& stream) {
    HASHERY_ASSIGN_OR_RETURN(const Expectation expect, FromProto(request.expect()));
    v1::Session response;
    HASHERY_RETURN_IF_ERROR(Describe(runtime_.Snapshot(request.name(), expect), &response));
    return stream.Write(response) ? absl::OkStatus() : CallerHasGone();
  }

  absl::Status RunBackup(const grpc::ServerContext& /*rpc*/, CheckRight check,
                         const v1::BackupRequest& request, RawStream<v1::BackupChunk>& stream) {
    HASHERY_ASSIGN_OR_RETURN(const Expectation expect, FromProto(request.expect()));
    HASHERY_RETURN_IF_ERROR(CheckDescriptorsFor(DescriptorUse::kConnection));
    HASHERY_ASSIGN_OR_RETURN(hashery::Backup backup, runtime_.BeginBackup(request.name(), expect));
    v1::BackupChunk chunk;
    chunk.set_estimated_bytes(backup.estimated_bytes());
    return std::move(backup).WriteTo([&](Bytes piece) {
      HASHERY_RETURN_IF_ERROR(check());
      chunk.mutable_data()->assign(reinterpret_cast<const char*>(piece.data()), piece.size());
      return stream.Write(chunk) ? absl::OkStatus() : CallerHasGone();
    });
  }

  absl::Status RunHold(const grpc::ServerContext& rpc, CheckRight check,
                       const v1::HoldRequest& request, RawStream<v1::Session>& stream) {
    HASHERY_ASSIGN_OR_RETURN(const HeldSession held, runtime_.Hold(request.name()));
    v1::Session description;
    ToProto(held.info, &description);
    if (!stream.Write(description)) return CallerHasGone();
    // A blocking handler has no way to wait for the cancellation that ends a hold.
    while (!rpc.IsCancelled()) {
      HASHERY_RETURN_IF_ERROR(check());
      std::this_thread::sleep_for(kHoldPollInterval);
    }
    return absl::OkStatus();
  }

  // The generated handler would take in a whole message from anyone, and parse it without bounds.
  template <typename Request, typename Reply>
  void ReadOwnRequest(const std::string& method, Right right,
                      absl::Status (StorageService::*run)(const grpc::ServerContext&, CheckRight,
                                                          const Request&, RawStream<Reply>&)) {
    const auto handle = [this, right, run, name = absl::AsciiStrToLower(method)](
                            grpc::ServerContext* rpc, RawStream<Reply>* stream) {
      return Serve(name, *rpc, [&](const Credential& credential) -> absl::Status {
        Arrivals::Arrival arrival(context_.arrivals, *rpc, Arrivals::Kind::kRequest);
        grpc::ByteBuffer bytes;
        const bool has_read = stream->Read(&bytes);
        if (!arrival.End()) return CallerHasGone();
        if (!has_read) return InvalidArgument("the call has no request");
        Request request;
        HASHERY_RETURN_IF_ERROR(ParseRequest(runtime_.device(), bytes, request).status());
        const auto check = [&] { return context_.tokens.Check(credential, right, request.name()); };
        HASHERY_RETURN_IF_ERROR(check());
        return (this->*run)(*rpc, check, request, *stream);
      });
    };
    MarkMethodStreamed(
        Request::descriptor()->file()->service(0)->FindMethodByName(method)->index(),
        new grpc::internal::SplitServerStreamingHandler<grpc::ByteBuffer, Reply>(handle));
  }

  grpc::Status Serve(absl::string_view name, const grpc::ServerContext& rpc,
                     absl::FunctionRef<absl::Status(const Credential&)> work) {
    const Metrics::Clock::time_point arrival = Metrics::Clock::now();
    const absl::Status status = [&]() -> absl::Status {
      const Credential credential = CredentialOf(context_.tokens, rpc);
      HASHERY_RETURN_IF_ERROR(context_.tokens.Authenticate(credential).status());
      HASHERY_ASSIGN_OR_RETURN(const Allowance::Share stream, context_.admission.AdmitStream());
      return work(credential);
    }();
    context_.metrics.CountCall(name, status, arrival);
    return ToGrpc(status);
  }

  static absl::Status Describe(const absl::StatusOr<SessionInfo>& info, v1::Session* response) {
    if (info.ok()) ToProto(*info, response);
    return info.status();
  }

  ServerContext& context_;
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewStorageService(ServerContext& context) {
  return std::make_unique<StorageService>(context);
}

}  // namespace hashery
