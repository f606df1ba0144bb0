#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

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
  void Drain(std::chrono::system_clock::time_point deadline);

 private:
  struct Peer {
    std::optional<FramedSocket> socket;  // Until its thread ends.
    std::thread thread;
  };

  SameHostListener(ServerContext& context, FileDescriptor listener, std::string path);

  void Accept();
  void Serve(FileDescriptor socket);
  absl::StatusOr<std::shared_ptr<StagingBuffers>> Greet(const v1::Hello& hello,
                                                        const Credential& credential);

  ServerContext& context_;
  const FileDescriptor listener_;
  const std::string path_;
  Allowance spinners_;

  std::mutex mutex_;
  std::condition_variable closed_;
  // All guarded by mutex_.
  std::list<Peer> peers_;
  std::map<std::pair<std::string, Credential>, std::weak_ptr<StagingBuffers>> clients_;
  bool stopping_ = false;

  std::thread acceptor_;
};

}  // namespace hashery
