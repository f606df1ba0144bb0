#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "engine/core/internal/file_descriptor.h"
#include "server/listen_address.h"

namespace hashery {

// A peer that answers nothing for so long is cut off.
inline constexpr int kSilenceMilliseconds = 300'000;

// Accepts the connections to one address. gRPC's own listener takes any number, and in 1.51 stops
// for good when the descriptors run out.
class Listener {
 public:
  // Gets each socket, which does not block, on one of the listener's threads.
  using Serve = std::function<void(FileDescriptor)>;

  // Connections wait from here until Start.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const ListenAddress& address);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { Stop(); }

  void Start(const Serve& serve);
  void Stop();

  // With the real port.
  const ListenAddress& address() const { return address_; }
  // One of the listening sockets. A current gRPC takes no connection without it.
  int descriptor() const { return sockets_.front().number(); }
  // Whether new clients cannot reach it, although it has not been stopped. Any thread may call.
  bool is_dead() const;

 private:
  explicit Listener(ListenAddress address) : address_(std::move(address)) {}

  // These two return an errno, or 0.
  int BindPath();
  int BindHost();
  bool HasItsFile() const;
  void Accept(const FileDescriptor& listening, const Serve& serve) const;

  ListenAddress address_;
  std::vector<FileDescriptor> sockets_;
  uint64_t inode_of_path_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace hashery
