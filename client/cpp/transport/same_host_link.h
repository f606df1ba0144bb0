#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/gpu/gpu.h"
#include "client/cpp/transport/buffer_pool.h"
#include "client/cpp/transport/same_host_socket.h"
#include "engine/core/internal/mutex.h"

namespace hashery::internal {

// How long tidying up, which no caller's timeout covers, waits for the server.
inline constexpr std::chrono::seconds kTidyingTime(5);

class SameHostLine;

// A client's sockets to one run of a server, and the staging buffers that they share.
//
// Once a socket has failed or timed out, the server may still be using some buffers, or may have
// freed them all. So the link is then broken for good: calls under way finish, none of its buffers
// is used again, and a new link takes its place. Thread-safe.
class SameHostLink : public std::enable_shared_from_this<SameHostLink> {
 public:
  // Succeeds once the server has let in a first socket.
  static absl::StatusOr<std::shared_ptr<SameHostLink>> Open(const v1::SameHost& server,
                                                            int64_t max_idle_bytes,
                                                            const Deadline& deadline);

  const v1::SameHost& server() const { return server_; }
  bool is_broken() const { return is_broken_; }
  BufferPool& pool(Memory memory) const { return memory == Memory::kGpu ? *gpu_ : *host_; }

  // Counts a call, and gives the size from which its tensors are worth a host staging buffer.
  int64_t SmallestStagedForNextCall() const;

  // An idle socket or a new one. Null if the server refuses one more.
  absl::StatusOr<std::unique_ptr<SameHostLine>> TakeLine(const Deadline& deadline);

 private:
  friend class SameHostLine;
  SameHostLink(v1::SameHost server, int64_t max_idle_bytes);

  absl::StatusOr<std::unique_ptr<SameHostSocket>> Greet(const Deadline& deadline) const;
  std::unique_ptr<SameHostLine> TakeIdleLine();
  void Free(uint64_t buffer);
  void Break();

  const v1::SameHost server_;
  const std::string secret_;  // Hello.client.
  const bool keeps_small_buffers_;
  std::shared_ptr<BufferPool> host_;
  std::shared_ptr<BufferPool> gpu_;
  std::atomic<bool> is_broken_ = false;
  mutable std::atomic<int> calls_ = 0;  // Since a buffer was refused, as far as they matter.
  std::atomic<std::chrono::steady_clock::time_point> refused_until_;
  Mutex mutex_;
  std::vector<std::unique_ptr<SameHostSocket>> idle_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint64_t> to_free_ ABSL_GUARDED_BY(mutex_);
};

// The use of one of a link's sockets, until it is destroyed. For one thread at a time.
class SameHostLine {
 public:
  SameHostLine(std::shared_ptr<SameHostLink> link, std::unique_ptr<SameHostSocket> socket)
      : link_(std::move(link)), socket_(std::move(socket)) {}
  SameHostLine(const SameHostLine&) = delete;
  SameHostLine& operator=(const SameHostLine&) = delete;
  ~SameHostLine();

  const SameHostLink& link() const { return *link_; }
  // Whether an operation or a scan has been sent whole.
  bool has_sent_call() const { return has_sent_call_; }

  // An error is the socket's, and breaks the link. The server's own is in the reply.
  absl::Status Exchange(const v1::SameHostRequest& request, v1::SameHostReply& reply,
                        const Deadline& deadline);
  // The descriptor that came with the last reply, until the next exchange. -1 if none did.
  int passed() const { return passed_.get(); }
  // A staging buffer on the server's GPU, or for null on the host. Null if the server refuses.
  absl::StatusOr<std::shared_ptr<Buffer>> TakeBuffer(int64_t bytes, const Gpu* gpu,
                                                     const Deadline& deadline);

 private:
  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes, const Gpu* gpu,
                                                   const Deadline& deadline);
  void SendFrees();

  const std::shared_ptr<SameHostLink> link_;
  std::unique_ptr<SameHostSocket> socket_;  // Null once it has failed.
  Descriptor passed_;                       // What came with the last reply.
  bool has_sent_call_ = false;
};

}  // namespace hashery::internal
