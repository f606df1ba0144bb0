#pragma once

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "engine/core/internal/mutex.h"
#include "server/listener.h"
#include "server/same_host/framed_socket.h"
#include "server/same_host/staging_buffers.h"

namespace hashery {

// The server's end of the channel that proto/hashery/v1/same_host.proto describes. Each socket has
// a thread of its own.
class SameHostListener {
 public:
  // Listens at a path, or without one under a random abstract name, and tells the context how to
  // get there.
  static absl::StatusOr<std::unique_ptr<SameHostListener>> Start(ServerContext& context,
                                                                 const std::string& path);

  SameHostListener(const SameHostListener&) = delete;
  SameHostListener& operator=(const SameHostListener&) = delete;
  ~SameHostListener() { Drain({}); }

  // Takes no more sockets or requests.
  void Stop();
  // Stops, and returns when every socket has closed. Calls in progress have until the deadline.
  void Drain(std::chrono::steady_clock::time_point deadline);

 private:
  struct Peer {
    // Empty once the thread is about to end.
    std::optional<FramedSocket> socket ABSL_GUARDED_BY(&SameHostListener::mutex_);
    std::thread thread;
  };

  SameHostListener(ServerContext& context, std::unique_ptr<Listener> listener);

  void Serve(FileDescriptor socket);
  absl::StatusOr<std::shared_ptr<StagingBuffers>> Greet(const v1::Hello& hello,
                                                        const Credential& credential);

  ServerContext& context_;
  const std::unique_ptr<Listener> listener_;
  Allowance spinners_;

  Mutex mutex_;
  CondVar closed_;
  std::list<Peer> peers_ ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<std::string, Credential>, std::weak_ptr<StagingBuffers>> clients_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery
