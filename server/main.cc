#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <future>
#include <iostream>

#include "engine/core/internal/byte_size.h"
#include "engine/device/open_device.h"
#include "engine/runtime/runtime.h"
#include "server/flags.h"
#include "server/server.h"

namespace hashery {
namespace {

// Threads inherit the mask, so this comes before the first one starts. Terminals and job schedulers
// send the later signals, which would otherwise end the process with its sessions unsaved.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  for (const int number : {SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

using Level = LogEvent::Level;

// A little more than the server gives its calls before it cancels them.
constexpr std::chrono::seconds kLongestDrain(12);

// Logs a failure, and gives the process's exit status.
int Conclude(const absl::Status& status, const LogSink& log) {
  if (status.ok()) return 0;
  log({Level::kError, "failed", absl::StrCat("hasheryd: ", status.message())});
  return absl::IsInvalidArgument(status) ? kExitWrongUsage : kExitFailed;
}

// The sessions are saved while the calls in progress finish, and again if those wrote more.
absl::Status Stop(std::unique_ptr<Server> server, Runtime& runtime) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestDrain;
  const std::future<void> drained = std::async(std::launch::async, [&server] { server.reset(); });
  runtime.SaveAll();
  const bool is_drained = drained.wait_until(deadline) == std::future_status::ready;
  absl::Status status = runtime.Stop();
  // gRPC cannot cancel a write to a caller that has stopped reading, and would wait for minutes.
  if (!is_drained) std::_Exit(Conclude(status, runtime.options().log));
  return status;
}

// Returns after a stop signal, once the sessions are on disk.
absl::Status Listen(Runtime& runtime, const ServerFlags& flags, const sigset_t& stop_signals) {
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<Server> server, Server::Start(runtime, flags.server));
  const LogSink& log = runtime.options().log;
  const std::optional<ListenAddress> metrics = server->metrics_address();
  if (metrics) log({Level::kInfo, "metrics", "metrics are at " + metrics->ToString()});
  int received = -1;
  const auto should_stop = [&] {
    const timespec no_wait{};
    return (received = sigtimedwait(&stop_signals, nullptr, &no_wait)) > 0;
  };
  if (runtime.Recover(should_stop).ok()) {
    server->SetServing();
    for (const ListenAddress& address : server->addresses()) {
      std::cout << "listening on " << address.ToString() << '\n';
    }
    if (metrics) std::cout << "metrics on " << metrics->ToString() << '\n';
    std::cout.flush();
    sigwait(&stop_signals, &received);
  }
  log({Level::kInfo, "stopping", absl::StrCat("stopping on SIG", sigabbrev_np(received))});
  return Stop(std::move(server), runtime);
}

absl::Status Serve(ServerFlags flags, const LogSink& log) {
  // A kernel that loads at its first launch may find the GPU full by then.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  const sigset_t stop_signals = BlockStopSignals();
  CaptureGrpcLog(log);
  PrepareProcessToServe();

  HASHERY_ASSIGN_OR_RETURN(const OpenedDevice opened, OpenDevice(flags.device, flags.memory_limit));
  Device& device = *opened.device;
  log({Level::kInfo, "device",
       absl::StrCat("device ", device.name(), ": ", opened.reason, " (", device.description(),
                    ", memory limit ", FormatByteSize(device.budget().limit()), ")")});
  if (opened.passed_over_gpu) {
    flags.server.warning =
        absl::StrCat("the machine has an NVIDIA GPU, but the server runs on the CPU (",
                     opened.reason, "); mend that, or give --device cpu");
    log({Level::kWarning, "gpu_unused", flags.server.warning});
  }
  // Nothing on the device can be trusted or saved, and only a new process gets a working one. To
  // the files and the clients this is a crash, which they are made for.
  device.OnFault([log](const absl::Status& fault) {
    log({Level::kError, "device_failed",
         absl::StrCat(fault.message(), "; exiting, to recover at the next start")});
    std::_Exit(kExitFailed);
  });

  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<DataDirectory> directory,
                           DataDirectory::Open(flags.data_dir));
  RuntimeOptions options = flags.runtime;
  options.log = log;
  flags.server.limits.WithDefaults(device).ApplyTo(options);
  Runtime runtime(device, *directory, options);
  return Listen(runtime, flags, stop_signals);
}

}  // namespace
}  // namespace hashery

int main(int argc, char** argv) {
  const std::variant<hashery::ServerFlags, int> flags = hashery::ParseServerFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&flags)) return *exit_status;
  const auto& chosen = *std::get_if<hashery::ServerFlags>(&flags);
  const hashery::LogSink log = hashery::LogToStandardError(chosen.log_format);
  return hashery::Conclude(hashery::Serve(chosen, log), log);
}
