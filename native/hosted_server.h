#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/internal/mutex.h"
#include "server/in_process/guests.h"

namespace hashery {

class Instance;

// A server in another program's process. It starts and stops on threads of its own, so that the
// program's threads keep their signals and their CUDA state. Any thread may call.
class HostedServer {
 public:
  // The log goes to a copy of the descriptor, or for a negative one nowhere.
  static absl::StatusOr<std::shared_ptr<HostedServer>> Start(const std::vector<std::string>& flags,
                                                             int log_descriptor);
  HostedServer(const HostedServer&) = delete;
  HostedServer& operator=(const HostedServer&) = delete;
  ~HostedServer();

  // As Instance::Stop. A second call waits for the first, and gives its status. The process's exit
  // calls it too.
  absl::Status Stop(bool saves = true);

  // Fails in a forked child, which must leave all of the server alone.
  absl::Status CheckProcess() const;
  const std::string& address() const { return address_; }
  // Empty for the CPU.
  const std::string& gpu_uuid() const { return gpu_uuid_; }
  const std::shared_ptr<Guests>& guests() const { return guests_; }

 private:
  explicit HostedServer(std::unique_ptr<Instance> instance);

  const uint64_t process_generation_;
  const std::string address_;
  const std::string gpu_uuid_;
  const std::shared_ptr<Guests> guests_;
  Mutex mutex_;
  std::unique_ptr<Instance> instance_ ABSL_GUARDED_BY(mutex_);  // Null once it has stopped.
  absl::Status stopped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery
