#include <malloc.h>

#include <csignal>
#include <iostream>

#include "engine/core/byte_size.h"
#include "engine/device/open_device.h"
#include "engine/runtime/runtime.h"
#include "server/flags.h"
#include "server/server.h"

namespace hashery {
namespace {

// Threads inherit the mask, so this comes before the first one starts.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Otherwise each large message is mapped, faulted in page by page, and unmapped again.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

absl::Status Serve(const ServerFlags& flags) {
  const sigset_t stop_signals = BlockStopSignals();
  KeepFreedMemory();

  HASHERY_ASSIGN_OR_RETURN(const OpenedDevice opened, OpenDevice(flags.device, flags.memory_limit));
  Device& device = *opened.device;
  std::cerr << "device " << device.name() << ": " << opened.reason << " (" << device.description()
            << ", memory limit " << FormatByteSize(device.budget().limit()) << ")\n";

  Runtime runtime(device, {.max_message_bytes = flags.max_message_bytes});
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                           Server::Start(runtime, flags.listen));
  for (const ListenAddress& address : server->addresses()) {
    std::cout << "listening on " << address.ToString() << '\n';
  }
  std::cout.flush();

  int received = 0;
  sigwait(&stop_signals, &received);
  std::cerr << "stopping on " << (received == SIGINT ? "SIGINT" : "SIGTERM") << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace hashery

int main(int argc, char** argv) {
  const std::variant<hashery::ServerFlags, int> flags = hashery::ParseServerFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&flags)) return *exit_status;
  const absl::Status status = hashery::Serve(*std::get_if<hashery::ServerFlags>(&flags));
  if (status.ok()) return 0;
  std::cerr << "hasheryd: " << status.message() << '\n';
  return absl::IsInvalidArgument(status) ? hashery::kExitWrongUsage : hashery::kExitFailed;
}
