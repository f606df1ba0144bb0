#pragma once

#include <functional>
#include <memory>

#include "server/flags.h"

namespace hashery {

// All that the flags describe: a device, a data directory, their runtime and its server. hasheryd
// runs one, and so does a program that holds a server.
class Instance {
 public:
  // It listens at once, but refuses calls until Recover. `on_fault` is Device::OnFault's.
  static absl::StatusOr<std::unique_ptr<Instance>> Start(
      ServerFlags flags, const LogSink& log, std::function<void(const absl::Status&)> on_fault);

  // Fails only if `should_stop` says so.
  absl::Status Recover(const std::function<bool()>& should_stop);
  // Lets the calls in progress finish, and returns once the sessions are on disk. Without `saves`,
  // those that have no log lose their latest writes. Call it once.
  absl::Status Stop(bool saves = true);

  Device& device() const { return *device_; }
  // Until Stop.
  Server& server() const { return *server_; }

 private:
  Instance() = default;

  std::unique_ptr<Device> device_;
  std::unique_ptr<DataDirectory> directory_;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<Server> server_;
};

}  // namespace hashery
