#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/status.h"

namespace hashery {

// A real hasheryd in a temporary folder. It keeps its address and its data through restarts.
class ServerProcess {
 public:
  using Flags = std::map<std::string, std::string>;

  ServerProcess() {
    std::string pattern = std::filesystem::temp_directory_path() / "hashery-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) std::abort();
    folder_ = pattern;
  }
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() {
    Kill();
    std::filesystem::remove_all(folder_);
  }

  std::string PathOf(const std::string& name) const { return folder_ / name; }
  std::string address() const { return "unix:" + PathOf("socket"); }

  // Returns once it serves. A switch has an empty value.
  absl::Status Start(Flags flags = {}) {
    const char* programs = std::getenv("HASHERY_BIN_DIR");
    std::vector<std::string> words = {
        absl::StrCat(programs != nullptr ? programs : HASHERY_BUILD_BIN_DIR, "/hasheryd"),
        "--listen", address(), "--data-dir", PathOf("data")};
    flags.try_emplace("--device", "cpu");
    flags.try_emplace("--max-message-size", "32MiB");
    for (const auto& [flag, value] : flags)
      words.push_back(value.empty() ? flag : absl::StrCat(flag, "=", value));
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) return absl::InternalError("cannot make a pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn(&process_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    std::string line;
    for (char c = 0; read(ends[0], &c, 1) == 1 && c != '\n';) line += c;
    close(ends[0]);
    if (line.starts_with("listening on ")) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(words[0], " did not start"));
  }

  void Freeze() const {
    if (process_ <= 0) return;
    kill(process_, SIGSTOP);
    waitpid(process_, nullptr, WUNTRACED);
  }

  void Thaw() const {
    if (process_ > 0) kill(process_, SIGCONT);
  }

  void Kill() {
    if (process_ <= 0) return;
    kill(process_, SIGKILL);
    waitpid(std::exchange(process_, 0), nullptr, 0);
  }

 private:
  std::filesystem::path folder_;
  pid_t process_ = 0;
};

}  // namespace hashery
