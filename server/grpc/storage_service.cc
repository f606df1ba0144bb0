#include <chrono>
#include <thread>

#include "engine/storage/descriptors.h"
#include "hashery/v1/storage.grpc.pb.h"
#include "proto/convert.h"
#include "server/deadline.h"
#include "server/expectations.h"
#include "server/grpc/bearer_token.h"
#include "server/grpc/grpc_status.h"
#include "server/grpc/services.h"

namespace hashery {
namespace {

// These calls wait from start to end, so each has one of gRPC's threads to itself, and
// counts as a stream. Each reads its own request, since gRPC would otherwise take in a whole
// message from anyone, before the token is looked at.
class StorageService final : public v1::StorageService::StreamedService {
 public:
  explicit StorageService(ServerContext& context) : context_(context), runtime_(context.runtime) {}

  grpc::Status StreamedSnapshot(
      grpc::ServerContext* rpc,
      grpc::ServerUnaryStreamer<v1::SnapshotRequest, v1::Session>* stream) override {
    return Serve("snapshot", *rpc, [&](const Credential& credential) -> absl::Status {
      v1::SnapshotRequest request;
      HASHERY_RETURN_IF_ERROR(Receive(*rpc, *stream, request));
      HASHERY_RETURN_IF_ERROR(context_.tokens.Check(credential, Right::kAdmin, request.name()));
      HASHERY_ASSIGN_OR_RETURN(const Expectation expect, FromProto(request.expect()));
      v1::Session response;
      HASHERY_RETURN_IF_ERROR(Describe(runtime_.Snapshot(request.name(), expect), &response));
      return stream->Write(response) ? absl::OkStatus() : CallerHasGone();
    });
  }

  grpc::Status StreamedBackup(
      grpc::ServerContext* rpc,
      grpc::ServerSplitStreamer<v1::BackupRequest, v1::BackupChunk>* stream) override {
    return Serve("backup", *rpc, [&](const Credential& credential) -> absl::Status {
      v1::BackupRequest request;
      HASHERY_RETURN_IF_ERROR(Receive(*rpc, *stream, request));
      const auto check = [&] {
        return context_.tokens.Check(credential, Right::kRead, request.name());
      };
      HASHERY_RETURN_IF_ERROR(check());
      HASHERY_ASSIGN_OR_RETURN(const Expectation expect, FromProto(request.expect()));
      HASHERY_RETURN_IF_ERROR(CheckDescriptorsFor(DescriptorUse::kConnection));
      HASHERY_ASSIGN_OR_RETURN(hashery::Backup backup,
                               runtime_.BeginBackup(request.name(), expect));
      v1::BackupChunk chunk;
      chunk.set_estimated_bytes(backup.estimated_bytes());
      return std::move(backup).WriteTo([&](Bytes piece) {
        HASHERY_RETURN_IF_ERROR(check());
        chunk.mutable_data()->assign(reinterpret_cast<const char*>(piece.data()), piece.size());
        return stream->Write(chunk) ? absl::OkStatus() : CallerHasGone();
      });
    });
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

  grpc::Status StreamedHold(
      grpc::ServerContext* rpc,
      grpc::ServerSplitStreamer<v1::HoldRequest, v1::Session>* stream) override {
    return Serve("hold", *rpc, [&](const Credential& credential) -> absl::Status {
      v1::HoldRequest request;
      HASHERY_RETURN_IF_ERROR(Receive(*rpc, *stream, request));
      const auto check = [&] {
        return context_.tokens.Check(credential, Right::kRead, request.name());
      };
      HASHERY_RETURN_IF_ERROR(check());
      HASHERY_ASSIGN_OR_RETURN(const HeldSession held, runtime_.Hold(request.name()));
      v1::Session description;
      ToProto(held.info, &description);
      if (!stream->Write(description)) return CallerHasGone();
      // A blocking handler has no way to wait for the cancellation that ends a hold.
      while (!rpc->IsCancelled()) {
        HASHERY_RETURN_IF_ERROR(check());
        std::this_thread::sleep_for(kHoldPollInterval);
      }
      return absl::OkStatus();
    });
  }

 private:
  static constexpr std::chrono::milliseconds kHoldPollInterval{10};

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

  template <typename Stream, typename Request>
  absl::Status Receive(grpc::ServerContext& rpc, Stream& stream, Request& request) {
    Arrivals::Arrival arrival(context_.arrivals, rpc, Arrivals::Kind::kRequest);
    const bool has_read = stream.Read(&request);
    if (!arrival.End()) return CallerHasGone();
    return has_read ? absl::OkStatus() : InvalidArgument("the request is missing or malformed");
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
