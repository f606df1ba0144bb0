#include "bench/requests/daemon.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <utility>

#include "engine/core/status.h"
#include "engine/storage/file_system.h"

namespace hashery::bench {

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    const std::string& scratch, std::vector<std::string> command) {
  std::unique_ptr<ChildProcess> child(new ChildProcess());
  HASHERY_ASSIGN_OR_RETURN(child->folder_, NewScratchFolder(scratch));
  child->program_ = command.front();
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ResourceExhausted("cannot make a pipe");
  child->output_ = FileDescriptor(ends[0]);
  const FileDescriptor written(ends[1]);
  child->id_ = fork();
  if (child->id_ < 0) return ResourceExhausted("cannot start ", QuotedPath(child->program_));
  if (child->id_ > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (dup2(written.number(), STDOUT_FILENO) >= 0 && chdir(child->folder_.c_str()) == 0) {
    execvp(arguments.front(), arguments.data());
  }
  _exit(1);
}

ChildProcess::~ChildProcess() {
  if (id_ > 0) {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

absl::StatusOr<std::string> ChildProcess::ReadUntil(absl::string_view marker) const {
  std::string line;
  for (char next = 0; read(output_.number(), &next, 1) == 1;) {
    if (next != '\n') {
      line += next;
    } else if (const size_t at = absl::string_view(line).find(marker); at != std::string::npos) {
      return line.substr(at + marker.size());
    } else {
      line.clear();
    }
  }
  return absl::FailedPreconditionError(absl::StrCat(
      QuotedPath(program_), " did not start, or ended before it said \"", marker, "\""));
}

absl::StatusOr<Client> ConnectBy(Route route, const std::string& address, int channels) {
  return Client::Connect(address, {.transport = route == Route::kSameHost ? TransportKind::kSameHost
                                                                          : TransportKind::kGrpc,
                                   .channels = channels});
}

absl::StatusOr<Daemon> Daemon::Start(const Run& run, std::vector<std::string> command) {
  Daemon daemon;
  HASHERY_ASSIGN_OR_RETURN(daemon.process_,
                           ChildProcess::Start(run.scratch_folder, std::move(command)));
  HASHERY_ASSIGN_OR_RETURN(daemon.tcp_address_, daemon.process_->ReadUntil("listening on "));
  return daemon;
}

absl::StatusOr<Daemon> Daemon::StartHashery(const Run& run, const std::string& device,
                                            std::vector<std::string> flags) {
  flags.insert(flags.begin(), {BesideThisProgram("hasheryd"), "--device", device, "--data-dir",
                               "data", "--listen", "127.0.0.1:0", "--listen", "unix:socket"});
  return Start(run, std::move(flags));
}

std::string Daemon::address(Route route) const {
  return route == Route::kUnixSocket ? "unix:" + process_->socket_path() : tcp_address_;
}

absl::StatusOr<Client> Daemon::Connect(Route route) const {
  return ConnectBy(route, address(route));
}

absl::StatusOr<TableHandle> Daemon::Open(Route route, const std::string& table) const {
  HASHERY_ASSIGN_OR_RETURN(const Client client, Connect(route));
  return client.OpenTable(table);
}

std::string BesideThisProgram(const std::string& name) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

}  // namespace hashery::bench
