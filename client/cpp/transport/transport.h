#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "client/cpp/calls/messages.h"
#include "client/cpp/calls/workers.h"
#include "client/cpp/connect_options.h"
#include "client/cpp/transport/grpc_channels.h"
#include "client/cpp/transport/process.h"
#include "client/cpp/transport/same_host_link.h"
#include "engine/core/internal/mutex.h"

namespace hashery::internal {

// Carries requests to one server and back, each once: within the process or on the same-host
// channel when it can, and otherwise over gRPC. It connects at its first call, and looks for the
// channel again whenever the server may have restarted, and now and then while it has one that
// cannot be had. Thread-safe.
class Transport {
 public:
  // `address` has come from ParseAddresses.
  Transport(const std::string& address, const ConnectOptions& options,
            const Credentials& credentials);

  absl::StatusOr<Answer> Call(Request& request, Timeout timeout);
  // The timeout holds for each request. An error is that of the requests left unanswered.
  absl::Status CallInOrder(std::span<Request> requests, Timeout timeout, TakeAnswer take);
  absl::StatusOr<std::unique_ptr<Download<Answer>>> Scan(const ScanRequest& request,
                                                         Timeout timeout);
  // For a backup or a hold, which only gRPC carries.
  absl::StatusOr<std::unique_ptr<Download<google::protobuf::Message>>> Replies(
      const google::protobuf::Message& request, Timeout timeout) const;
  // A staging buffer if one can be had, or else private memory. On the host if `gpu` is null.
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes, const Gpu* gpu,
                                                      Timeout timeout);
  absl::StatusOr<std::shared_ptr<std::byte>> AllocatePrivate(int64_t bytes, const Gpu* gpu) const;

  // A line of a link of its own, whichever transport the calls use.
  absl::StatusOr<std::unique_ptr<SameHostLine>> OpenLine(const Deadline& deadline);

  // Asks the server about itself on a connection of its own, behind no large message.
  absl::StatusOr<v1::ServerInfo> Probe(Timeout timeout);

  // For what only gRPC carries. It fails in a forked child.
  absl::StatusOr<GrpcChannels*> grpc() const;
  // Whether gRPC has a connection, or comes to have one in this time.
  bool AwaitConnection(std::chrono::milliseconds patience) const;

  const std::string& address() const { return address_; }
  // As of the last contact with the server. Before the first, the limit is 0.
  TransportKind kind() const { return is_in_process() ? TransportKind::kInProcess : kind_.load(); }
  int64_t max_message_bytes() const { return max_message_bytes_; }

  Workers& workers() const { return local_->workers; }
  BufferPool& private_memory() const { return *local_->private_memory; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Local {
    Workers workers;
    std::shared_ptr<BufferPool> private_memory;
    Mutex mutex;
    std::shared_ptr<SameHostLink> link ABSL_GUARDED_BY(mutex);
    bool is_current ABSL_GUARDED_BY(mutex) = false;
    // While `link` is null: when to try the channel again, and how long the last wait was.
    Clock::time_point next_look ABSL_GUARDED_BY(mutex);
    std::chrono::milliseconds pause ABSL_GUARDED_BY(mutex){};
  };

  bool is_in_process() const;
  absl::StatusOr<Answer> CallWithinProcess(Request& request, Timeout timeout);
  // Takes the limit and the way to the same-host channel, which it returns.
  std::optional<v1::SameHost> NoteServer(const v1::ServerInfo& info);
  // Null if calls go over gRPC.
  absl::StatusOr<std::shared_ptr<SameHostLink>> Link(const Deadline& deadline);
  absl::StatusOr<std::optional<v1::SameHost>> FindChannel(const Deadline& deadline);
  // Runs `use` with a line. Gives false if there is none, or it was lost before the call was sent.
  absl::StatusOr<bool> OnLine(const Deadline& deadline,
                              absl::FunctionRef<absl::Status(std::unique_ptr<SameHostLine>&)> use);
  // Notes from a status of gRPC's whether the server may have gone.
  void Watch(const absl::Status& status);

  const std::string address_;
  const ConnectOptions options_;
  const PerProcess<Local> local_;
  const NotInherited<GrpcChannels> grpc_;
  // A forked child inherits this, since it cannot ask over gRPC.
  std::optional<v1::SameHost> channel_ ABSL_GUARDED_BY(ForkMutex());
  std::atomic<TransportKind> kind_ = TransportKind::kGrpc;
  std::atomic<int64_t> max_message_bytes_ = 0;
};

}  // namespace hashery::internal
