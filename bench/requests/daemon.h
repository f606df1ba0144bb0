#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bench/requests/traffic.h"
#include "client/cpp/client.h"
#include "engine/core/internal/file_descriptor.h"

namespace hashery::bench {

// A program that runs until this object or this process goes, with a folder that goes with it.
class ChildProcess {
 public:
  // It runs in a new folder inside `scratch`.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(const std::string& scratch,
                                                             std::vector<std::string> command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // Reads its output up to a line that holds `marker`, and gives what follows that.
  absl::StatusOr<std::string> ReadUntil(absl::string_view marker) const;
  // Of the Unix socket that it made as "socket".
  std::string socket_path() const { return folder_ + "/socket"; }
  pid_t id() const { return id_; }

 private:
  ChildProcess() = default;

  std::string program_;
  std::string folder_;
  pid_t id_ = -1;
  FileDescriptor output_;
};

enum class Route : uint8_t { kTcp, kUnixSocket, kSameHost };

// With connections of its own.
absl::StatusOr<Client> ConnectBy(Route route, const std::string& address, int channels = 1);

// A server in a process of its own, on loopback and on a Unix socket.
class Daemon {
 public:
  // It prints its TCP address as hasheryd does.
  static absl::StatusOr<Daemon> Start(const Run& run, std::vector<std::string> command);
  static absl::StatusOr<Daemon> StartHashery(const Run& run, const std::string& device,
                                             std::vector<std::string> flags = {});

  const ChildProcess& process() const { return *process_; }
  std::string address(Route route) const;

  // Each with a connection of its own.
  absl::StatusOr<Client> Connect(Route route) const;
  absl::StatusOr<TableHandle> Open(Route route, const std::string& table) const;

 private:
  std::unique_ptr<ChildProcess> process_;
  std::string tcp_address_;
};

// The path of a program that is installed beside this one.
std::string BesideThisProgram(const std::string& name);

}  // namespace hashery::bench
