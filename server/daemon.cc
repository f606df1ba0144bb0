#include "server/daemon.h"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <utility>

#include "server/instance.h"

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

// Logs a failure, and gives the process's exit status.
int Conclude(const absl::Status& status, const LogSink& log) {
  if (status.ok()) return 0;
  log({Level::kError, "failed", absl::StrCat("hasheryd: ", status.message())});
  return absl::IsInvalidArgument(status) ? kExitWrongUsage : kExitFailed;
}

// Returns after a stop signal, once the sessions are on disk.
absl::Status Serve(ServerFlags flags, const LogSink& log) {
  // A kernel that loads at its first launch may find the GPU full by then.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  const sigset_t stop_signals = BlockStopSignals();
  CaptureGrpcLog(log);
  PrepareProcessToServe();

  // Nothing on the device can be trusted or saved, and only a new process gets a working one. To
  // the files and the clients this is a crash, which they are made for.
  const auto on_fault = [log](const absl::Status& fault) {
    log({Level::kError, "device_failed",
         absl::StrCat(fault.message(), "; exiting, to recover at the next start")});
    std::_Exit(kExitFailed);
  };
  HASHERY_ASSIGN_OR_RETURN(const auto instance, Instance::Start(std::move(flags), log, on_fault));
  int received = -1;
  const auto should_stop = [&] {
    const timespec no_wait{};
    return (received = sigtimedwait(&stop_signals, nullptr, &no_wait)) > 0;
  };
  if (instance->Recover(should_stop).ok()) {
    const Server& server = instance->server();
    for (const ListenAddress& address : server.addresses()) {
      std::cout << "listening on " << address.ToString() << '\n';
    }
    if (const auto metrics = server.metrics_address()) {
      std::cout << "metrics on " << metrics->ToString() << '\n';
    }
    std::cout.flush();
    sigwait(&stop_signals, &received);
  }
  log({Level::kInfo, "stopping", absl::StrCat("stopping on SIG", sigabbrev_np(received))});
  return instance->Stop();
}

}  // namespace

int RunDaemon(int argc, const char* const* argv) {
  const std::variant<ServerFlags, int> flags = ParseServerFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&flags)) return *exit_status;
  const auto& chosen = *std::get_if<ServerFlags>(&flags);
  const LogSink log = LogToStandardError(chosen.log_format);
  return Conclude(Serve(chosen, log), log);
}

}  // namespace hashery
