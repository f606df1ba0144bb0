#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/batching/allowance.h"
#include "engine/core/internal/file_descriptor.h"
#include "engine/core/internal/mutex.h"
#include "engine/core/session_info.h"
#include "server/server_limits.h"

namespace hashery {

// Counts what callers hold, and refuses them at once past a limit. Any thread may call.
class Admission {
 public:
  // Smaller requests and replies are bounded by the number of calls and sockets instead.
  static constexpr int64_t kFewestCountedBytes = int64_t{32} << 10;

  struct BufferShares {
    Allowance::Share count;
    Allowance::Share bytes;
  };

  struct CallShare {
    Allowance::Share count;
    std::shared_ptr<const void> among_last;
  };

  // The limits must have their defaults.
  explicit Admission(const ServerLimits& limits);

  // Null for too few bytes to count.
  absl::StatusOr<Allowance::Share> AdmitBytes(int64_t bytes);
  // For a reply that has been made, and so cannot be refused.
  Allowance::Share CountBytes(int64_t bytes) { return queued_bytes_.Overdraw(bytes); }
  // The last quarter of the calls goes a few to each connection, so that one that reads no replies
  // cannot shut out the others. The connection is named as gRPC names a peer.
  absl::StatusOr<CallShare> AdmitCall(absl::FunctionRef<std::string()> name_connection);
  // A pipeline refuses nothing. It runs ahead of its reader only while calls are to spare.
  Allowance::Share CountCall() { return calls_.Overdraw(1); }
  bool HasCallsToSpare() const { return calls_.used() < calls_.limit() / 2; }
  // A connection counts until somebody closes the socket.
  absl::Status AdmitConnection(const FileDescriptor& socket);
  // Closes a TCP connection whose socket is full. gRPC would keep it, and a stop would wait for it.
  void DropIfNotReading(const std::string& connection);
  void DropAllConnections();
  absl::StatusOr<Allowance::Share> AdmitStream();
  absl::StatusOr<Allowance::Share> AdmitSocket();
  absl::StatusOr<BufferShares> AdmitBuffer(int64_t bytes);

  int64_t queued_bytes() const { return queued_bytes_.used(); }
  // Fills in all of `usage` and `limits` that the runtime does not know.
  void Describe(ServerInfo& info);

 private:
  // A connection that has some of the last calls.
  struct LastCaller {
    int calls = 0;
    int refusals_since_one_ended = 0;
  };

  void ForgetClosedConnections() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseIfNotReading(const std::string& connection) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t max_connections_;
  Mutex mutex_;
  // The inode of each descriptor, since gRPC does not say when it closes one.
  std::map<int, uint64_t> connections_ ABSL_GUARDED_BY(mutex_);
  // As Describe last counted them, and when a server with many connections counts again.
  int64_t descriptors_ ABSL_GUARDED_BY(mutex_) = 0;
  std::chrono::steady_clock::time_point next_count_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, LastCaller> last_callers_ ABSL_GUARDED_BY(mutex_);
  Allowance queued_bytes_;
  Allowance calls_;
  Allowance streams_;
  Allowance sockets_;
  Allowance buffers_;
  Allowance buffer_bytes_;
};

// One call's share of the queued bytes: at first its message, and then what its jobs move if that
// is more.
class QueuedBytes {
 public:
  explicit QueuedBytes(Admission& admission) : admission_(admission) {}

  absl::Status AdmitMessage(int64_t bytes) { return RaiseTo(bytes); }
  absl::Status AdmitJob(int64_t bytes);
  int64_t job_bytes() const { return job_bytes_; }
  void Release() { share_.reset(); }

 private:
  absl::Status RaiseTo(int64_t bytes);

  Admission& admission_;
  std::atomic<int64_t> job_bytes_ = 0;
  int64_t held_ = 0;
  Allowance::Share share_;
};

}  // namespace hashery
