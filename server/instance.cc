#include "server/instance.h"

#include <chrono>
#include <future>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/device/open_device.h"
#include "engine/session/keeper.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<Instance>> Instance::Start(
    ServerFlags flags, const LogSink& log, std::function<void(const absl::Status&)> on_fault) {
  using Level = LogEvent::Level;
  std::unique_ptr<Instance> instance(new Instance);
  HASHERY_ASSIGN_OR_RETURN(OpenedDevice opened,
                           OpenDevice(flags.device, flags.memory_limit, flags.host_memory_limit));
  instance->device_ = std::move(opened.device);
  Device& device = *instance->device_;
  log({Level::kInfo, "device",
       absl::StrCat("device ", device.name(), ": ", opened.reason, " (", device.description(),
                    ", memory limit ", FormatByteSize(device.budget().limit()), ")")});
  if (opened.passed_over_gpu) {
    flags.server.warning =
        absl::StrCat("the machine has an NVIDIA GPU, but the server runs on the CPU (",
                     opened.reason, "); mend that, or give --device cpu");
    log({Level::kWarning, "gpu_unused", flags.server.warning});
  }
  device.OnFault(std::move(on_fault));

  HASHERY_ASSIGN_OR_RETURN(instance->directory_, DataDirectory::Open(flags.data_dir));
  RuntimeOptions options = flags.runtime;
  options.log = log;
  flags.server.limits.WithDefaults(device).ApplyTo(options);
  instance->runtime_ = std::make_unique<Runtime>(device, *instance->directory_, options);
  HASHERY_ASSIGN_OR_RETURN(instance->server_, Server::Start(*instance->runtime_, flags.server));
  if (const std::optional<ListenAddress> metrics = instance->server_->metrics_address()) {
    log({Level::kInfo, "metrics", "metrics are at " + metrics->ToString()});
  }
  return instance;
}

absl::Status Instance::Recover(const std::function<bool()>& should_stop) {
  HASHERY_RETURN_IF_ERROR(runtime_->Recover(should_stop));
  server_->SetServing();
  return absl::OkStatus();
}

// The sessions are saved while the calls in progress finish, and again if those wrote more.
absl::Status Instance::Stop(bool saves) {
  // A little more than the server gives its calls before it cancels them.
  constexpr std::chrono::seconds kLongestDrain(12);
  const auto deadline = std::chrono::steady_clock::now() + kLongestDrain;
  const std::future<void> drained = std::async(std::launch::async, [this] { server_.reset(); });
  saves ? runtime_->SaveAll() : runtime_->keeper().SkipLastSaves();
  drained.wait_until(deadline);
  // This answers any call that is still waiting, and so ends the drain.
  return runtime_->Stop();
}

}  // namespace hashery
