// The one file of the client that includes gRPC, which is slow to compile.

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <atomic>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "client/cpp/connection.h"
#include "engine/core/byte_size.h"
#include "engine/core/limits.h"
#include "engine/core/names.h"
#include "engine/core/status.h"
#include "hashery/v1/session.grpc.pb.h"
#include "hashery/v1/table.grpc.pb.h"
#include "hashery/v1/voxel.grpc.pb.h"
#include "proto/grpc_target.h"

namespace hashery::internal {
namespace {

using Sessions = v1::SessionService::Stub;
using Tables = v1::TableService::Stub;
using VoxelCalls = v1::VoxelService::Stub;
using Timeout = std::optional<std::chrono::milliseconds>;

constexpr absl::string_view kUnixPrefix = "unix:";

absl::string_view HostOf(absl::string_view address) {
  return address.substr(0, address.rfind(':'));
}

// gRPC would take a missing port for 443, and a mistyped scheme for a host.
absl::Status ValidateAddress(absl::string_view address) {
  if (absl::StartsWith(address, kUnixPrefix) && address != kUnixPrefix) return absl::OkStatus();
  const absl::string_view host = HostOf(address);
  const bool bracketed = absl::StartsWith(host, "[") && absl::EndsWith(host, "]");
  const auto is_allowed = [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(bracketed ? "[]:.%" : "-._", c);
  };
  int port = 0;
  if (!host.empty() && host != address && std::all_of(host.begin(), host.end(), is_allowed) &&
      absl::SimpleAtoi(address.substr(host.size() + 1), &port) && port >= 1 && port <= 65535) {
    return absl::OkStatus();
  }
  return InvalidArgument("server address: got ", Quoted(address),
                         ", expected HOST:PORT or unix:PATH, such as ", kDefaultServerAddress);
}

bool IsOnThisHost(absl::string_view address) {
  const absl::string_view host = HostOf(address);
  return absl::StartsWith(address, kUnixPrefix) || absl::EqualsIgnoreCase(host, "localhost") ||
         absl::StartsWith(host, "127.") || host == "[::1]" || host == "0.0.0.0" || host == "[::]";
}

std::shared_ptr<grpc::Channel> OpenChannel(absl::string_view address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kLargestMessageBytes);
  arguments.SetMaxSendMessageSize(kLargestMessageBytes);
  // Otherwise every channel of this process to one address shares one socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own ceiling of two minutes would hide a restarted server for that long.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  if (IsOnThisHost(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::string target = absl::StrCat(absl::StartsWith(address, kUnixPrefix) ? "" : "dns:///",
                                          EscapeSocketPath(address));
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

absl::Status TooLarge(int64_t bytes, absl::string_view whose, int64_t limit) {
  return ResourceExhausted("the request holds ", FormatByteSize(bytes), ", more than ", whose,
                           " limit of ", FormatByteSize(limit), "; send it in parts");
}

// gRPC wraps the system's words in several layers of its own.
absl::string_view Cause(absl::string_view message) {
  if (!absl::StartsWith(message, "failed to connect") || !absl::StrContains(message, ": ")) {
    return message;
  }
  return message.substr(message.rfind(": ") + 2);
}

absl::Status Explain(const grpc::Status& status, absl::string_view address, Timeout timeout) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (code == absl::StatusCode::kDeadlineExceeded && timeout) {
    return {code,
            absl::StrCat("no reply from ", Quoted(address), " within ", timeout->count(), " ms")};
  }
  if (code == absl::StatusCode::kUnavailable) {
    return {code, absl::StrCat("no server is available at ", Quoted(address), " (",
                               Cause(status.error_message()), ")")};
  }
  return {code, status.error_message()};
}

std::chrono::system_clock::time_point Deadline(Timeout timeout) {
  if (!timeout) return std::chrono::system_clock::time_point::max();
  // Longer spans overflow the clock's nanoseconds.
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);
  return std::chrono::system_clock::now() + std::min(*timeout, kLongest);
}

// It waits on a queue of its own, so that the timeout holds for each page and not the whole scan.
class GrpcPageStream final : public PageStream {
 public:
  GrpcPageStream(Tables& tables, const v1::ScanRequest& request, std::string address,
                 Timeout timeout)
      : address_(std::move(address)),
        timeout_(timeout),
        reader_(tables.AsyncScan(&context_, request, &queue_, this)) {
    if (!Wait()) Finish();
  }

  ~GrpcPageStream() override {
    if (!outcome_) {
      context_.TryCancel();
      Finish();
    }
  }

  absl::StatusOr<bool> Next(v1::RowBatch& page) override {
    if (!outcome_) {
      reader_->Read(&page, this);
      if (Wait()) return true;
      Finish();
    }
    HASHERY_RETURN_IF_ERROR(*outcome_);
    return false;
  }

 private:
  // Whether the one pending step succeeded in time.
  bool Wait() {
    void* tag = nullptr;
    bool succeeded = false;
    if (queue_.AsyncNext(&tag, &succeeded, Deadline(timeout_)) != grpc::CompletionQueue::TIMEOUT) {
      return succeeded;
    }
    timed_out_ = true;
    context_.TryCancel();
    queue_.Next(&tag, &succeeded);
    return false;
  }

  void Finish() {
    grpc::Status status;
    reader_->Finish(&status, this);
    Wait();
    if (timed_out_) status = {grpc::StatusCode::DEADLINE_EXCEEDED, ""};
    outcome_ = Explain(status, address_, timeout_);
  }

  const std::string address_;
  const Timeout timeout_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;  // Keeps the channel open.
  const std::unique_ptr<grpc::ClientAsyncReader<v1::RowBatch>> reader_;
  bool timed_out_ = false;
  std::optional<absl::Status> outcome_;
};

class GrpcConnection final : public Connection {
 public:
  GrpcConnection(absl::string_view address, Timeout timeout)
      : address_(address),
        timeout_(timeout),
        channel_(OpenChannel(address)),
        sessions_(channel_),
        tables_(channel_),
        voxels_(channel_) {}

  absl::Status LearnLimit(Timeout timeout) const {
    HASHERY_ASSIGN_OR_RETURN(const v1::ServerInfo info, Send(sessions_, &Sessions::GetServerInfo,
                                                             v1::GetServerInfoRequest(), timeout));
    server_limit_ = info.max_message_bytes();
    return absl::OkStatus();
  }

  absl::Status CheckRequestSize(int64_t bytes) const override {
    if (bytes <= server_limit_) return absl::OkStatus();
    if (bytes > kLargestMessageBytes) return TooLarge(bytes, "gRPC's", kLargestMessageBytes);
    // The server may have been restarted with a higher limit.
    HASHERY_RETURN_IF_ERROR(LearnLimit(timeout_));
    if (bytes <= server_limit_) return absl::OkStatus();
    return TooLarge(bytes, "the server's --max-message-size", server_limit_);
  }

  absl::StatusOr<v1::ServerInfo> Call(const v1::GetServerInfoRequest& request) const override {
    return Send(sessions_, &Sessions::GetServerInfo, request, timeout_);
  }
  absl::StatusOr<v1::Session> Call(const v1::CreateSessionRequest& request) const override {
    return Send(sessions_, &Sessions::CreateSession, request, timeout_);
  }
  absl::StatusOr<v1::Session> Call(const v1::GetSessionRequest& request) const override {
    return Send(sessions_, &Sessions::GetSession, request, timeout_);
  }
  absl::StatusOr<v1::ListSessionsResponse> Call(
      const v1::ListSessionsRequest& request) const override {
    return Send(sessions_, &Sessions::ListSessions, request, timeout_);
  }
  absl::StatusOr<v1::Session> Call(const v1::ClearSessionRequest& request) const override {
    return Send(sessions_, &Sessions::ClearSession, request, timeout_);
  }
  absl::StatusOr<v1::DeleteSessionResponse> Call(
      const v1::DeleteSessionRequest& request) const override {
    return Send(sessions_, &Sessions::DeleteSession, request, timeout_);
  }
  absl::StatusOr<v1::InsertResponse> Call(const v1::InsertRequest& request) const override {
    return Send(tables_, &Tables::Insert, request, timeout_);
  }
  absl::StatusOr<v1::FindResponse> Call(const v1::FindRequest& request) const override {
    return Send(tables_, &Tables::Find, request, timeout_);
  }
  absl::StatusOr<v1::EraseResponse> Call(const v1::EraseRequest& request) const override {
    return Send(tables_, &Tables::Erase, request, timeout_);
  }
  absl::StatusOr<v1::Session> Call(const v1::RenameSessionRequest& request) const override {
    return Send(sessions_, &Sessions::RenameSession, request, timeout_);
  }
  absl::StatusOr<v1::FindManyResponse> Call(const v1::FindManyRequest& request) const override {
    return Send(tables_, &Tables::FindMany, request, timeout_);
  }
  absl::StatusOr<v1::RowBatch> Call(const v1::ReadRowsRequest& request) const override {
    return Send(tables_, &Tables::ReadRows, request, timeout_);
  }
  absl::StatusOr<v1::ImportRowsResponse> Call(const v1::ImportRowsRequest& request) const override {
    return Send(tables_, &Tables::ImportRows, request, timeout_);
  }
  absl::StatusOr<v1::TableStats> Call(const v1::ReserveRequest& request) const override {
    return Send(tables_, &Tables::Reserve, request, timeout_);
  }
  absl::StatusOr<v1::TableStats> Call(const v1::ShrinkRequest& request) const override {
    return Send(tables_, &Tables::Shrink, request, timeout_);
  }
  absl::StatusOr<v1::TableStats> Call(const v1::SetIndexRequest& request) const override {
    return Send(tables_, &Tables::SetIndex, request, timeout_);
  }
  absl::StatusOr<v1::TableStats> Call(const v1::GetStatsRequest& request) const override {
    return Send(tables_, &Tables::GetStats, request, timeout_);
  }
  std::unique_ptr<PageStream> Call(const v1::ScanRequest& request) const override {
    return std::make_unique<GrpcPageStream>(tables_, request, address_, timeout_);
  }
  absl::StatusOr<v1::VoxelizeResponse> Call(const v1::VoxelizeRequest& request) const override {
    return Send(voxels_, &VoxelCalls::Voxelize, request, timeout_);
  }

 private:
  template <typename Stub, typename Request, typename Reply>
  absl::StatusOr<Reply> Send(Stub& stub,
                             grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                          Reply*),
                             const Request& request, Timeout timeout) const {
    // Past 2 GiB, gRPC ends the process when it serialises a message.
    if (const auto bytes = static_cast<int64_t>(request.ByteSizeLong());
        bytes > kLargestMessageBytes) {
      return TooLarge(bytes, "gRPC's", kLargestMessageBytes);
    }
    grpc::ClientContext context;
    context.set_deadline(Deadline(timeout));
    Reply reply;
    const grpc::Status status = (stub.*method)(&context, request, &reply);
    if (!status.ok()) return Explain(status, address_, timeout);
    return reply;
  }

  const std::string address_;
  const Timeout timeout_;
  const std::shared_ptr<grpc::Channel> channel_;
  // Stubs are thread-safe, though their methods are not const.
  mutable Sessions sessions_;
  mutable Tables tables_;
  mutable VoxelCalls voxels_;
  mutable std::atomic<int64_t> server_limit_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Connection>> Connection::Open(absl::string_view address,
                                                                   const ConnectOptions& options) {
  HASHERY_RETURN_IF_ERROR(ValidateAddress(address));
  auto connection = std::make_shared<const GrpcConnection>(address, options.timeout);
  absl::Status status = connection->LearnLimit(options.connect_timeout);
  // gRPC 1.51 reads errno late after connect(). Abseil's one-time start-up can overwrite it
  // meanwhile, and a good connection is then dropped with "No such file or directory".
  if (absl::IsUnavailable(status)) {
    connection = std::make_shared<const GrpcConnection>(address, options.timeout);
    status = connection->LearnLimit(options.connect_timeout);
  }
  if (absl::IsDeadlineExceeded(status)) return absl::UnavailableError(status.message());
  if (absl::IsUnimplemented(status)) {
    return absl::UnavailableError(
        absl::StrCat("the server at ", Quoted(address), " is not Hashery"));
  }
  HASHERY_RETURN_IF_ERROR(status);
  return connection;
}

}  // namespace hashery::internal
