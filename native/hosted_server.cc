#include "native/hosted_server.h"

#include <fcntl.h>
#include <grpc/grpc.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "client/cpp/transport/process.h"
#include "engine/core/internal/host_process.h"
#include "proto/event_engine.h"
#include "server/instance.h"

namespace hashery {
namespace {

// The servers that this process has started.
struct Started {
  const uint64_t process_generation = internal::ProcessGeneration();
  Mutex mutex;
  std::vector<std::weak_ptr<HostedServer>> servers ABSL_GUARDED_BY(mutex);
};

// Never destroyed, since the exit needs it.
Started& AllStarted() {
  static auto* const started = new Started;
  return *started;
}

void StopAllAtExit() {
  Started& started = AllStarted();
  if (started.process_generation != internal::ProcessGeneration()) return;
  const MutexLock lock(started.mutex);
  for (const auto& each : started.servers) {
    if (const auto server = each.lock()) server->Stop().IgnoreError();
  }
}

// The threads that `work` starts take none of the program's signals either, nor its mode for
// floats.
absl::Status RunOnOwnThread(absl::FunctionRef<absl::Status()> work) {
  try {
    std::future<absl::Status> done;
    {
      const SignalsBlocked blocked;
      const ThreadLoan loan(/*may_use_gpu=*/false);
      done = std::async(std::launch::async, work);
    }
    return done.get();
  } catch (const std::exception& error) {
    return ResourceExhausted("the server ran out of threads or memory: ", error.what());
  }
}

// The program may change its folder while the server runs.
absl::Status MakePathsAbsolute(ServerFlags& flags) {
  const auto absolute = [](const std::string& path) -> std::string {
    std::error_code failure;
    const std::filesystem::path whole = std::filesystem::absolute(path, failure);
    return failure ? path : whole.native();
  };
  flags.data_dir = absolute(flags.data_dir);
  flags.server.tokens_path = absolute(flags.server.tokens_path);
  for (ListenAddress& address : flags.server.listen) {
    if (!address.is_socket()) continue;
    HASHERY_ASSIGN_OR_RETURN(
        address,
        WithContext(ListenAddress::Parse("unix:" + absolute(address.socket_path())), "--listen"));
  }
  return absl::OkStatus();
}

// It is never undone. When its last user goes, gRPC 1.51 may wait ten seconds to clean up.
//
// The EventEngine's listener closes a socket twice if it is reset while gRPC takes it, and so may
// close another of the program's files. The variable is put back for the program's other users of
// gRPC, such as Python's grpcio.
void StartGrpc() {
  if (!kGrpcHasEventEngine) return grpc_init();
  const char* const own = std::getenv(kGrpcExperiments);
  const std::optional<std::string> before =
      own == nullptr ? std::nullopt : std::optional<std::string>(own);
  ChooseGrpcExperiments("-event_engine_listener");
  grpc_init();
  if (before) {
    setenv(kGrpcExperiments, before->c_str(), 1);
  } else {
    unsetenv(kGrpcExperiments);
  }
}

absl::StatusOr<std::unique_ptr<Instance>> StartInstance(const std::vector<std::string>& words,
                                                        int log_descriptor) {
  HASHERY_ASSIGN_OR_RETURN(ServerFlags flags, ReadServerFlags(words));
  HASHERY_RETURN_IF_ERROR(MakePathsAbsolute(flags));
  const LogSink log =
      LogToFile(flags.log_format, FileDescriptor(fcntl(log_descriptor, F_DUPFD_CLOEXEC, 0)));
  static std::once_flag grpc_start;
  std::call_once(grpc_start, StartGrpc);
  const auto on_fault = [log](const absl::Status& fault) {
    log({LogEvent::Level::kError, "device_failed",
         absl::StrCat(fault.message(), "; every call fails until the program is started again")});
  };
  HASHERY_ASSIGN_OR_RETURN(auto instance, Instance::Start(std::move(flags), log, on_fault));
  HASHERY_RETURN_IF_ERROR(instance->Recover([] { return false; }));
  return instance;
}

}  // namespace

absl::StatusOr<std::shared_ptr<HostedServer>> HostedServer::Start(
    const std::vector<std::string>& flags, int log_descriptor) {
  Started& started = AllStarted();
  if (started.process_generation != internal::ProcessGeneration()) {
    return absl::FailedPreconditionError(
        "a server cannot start inside a forked child of a process that has held one, since gRPC "
        "does not survive a fork; spawn the child instead");
  }
  std::shared_ptr<HostedServer> server;
  HASHERY_RETURN_IF_ERROR(RunOnOwnThread([&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(auto instance, StartInstance(flags, log_descriptor));
    server.reset(new HostedServer(std::move(instance)));
    return absl::OkStatus();
  }));
  // Handlers run in reverse order, and this start may have added CUDA's.
  std::ignore = std::atexit(StopAllAtExit);
  const MutexLock lock(started.mutex);
  std::erase_if(started.servers, [](const auto& each) { return each.expired(); });
  started.servers.push_back(server);
  return server;
}

HostedServer::HostedServer(std::unique_ptr<Instance> instance)
    : process_generation_(internal::ProcessGeneration()),
      address_(instance->server().addresses().front().ToString()),
      gpu_uuid_(instance->device().uuid()),
      guests_(instance->server().guests()),
      instance_(std::move(instance)) {}

HostedServer::~HostedServer() {
  Stop().IgnoreError();
  // A forked child leaves it undestroyed.
  std::ignore = instance_.release();
}

absl::Status HostedServer::Stop(bool saves) {
  if (!CheckProcess().ok()) return absl::OkStatus();
  const MutexLock lock(mutex_);
  if (instance_ == nullptr) return stopped_;
  std::unique_ptr<Instance> instance = std::move(instance_);
  return stopped_ = RunOnOwnThread([&] { return std::exchange(instance, nullptr)->Stop(saves); });
}

absl::Status HostedServer::CheckProcess() const {
  if (process_generation_ == internal::ProcessGeneration()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the server is inside this process's parent; connect to ", address_));
}

}  // namespace hashery
