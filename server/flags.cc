#include "server/flags.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "engine/core/byte_size.h"
#include "engine/core/names.h"
#include "engine/core/status.h"
#include "engine/core/version.h"

namespace hashery {
namespace {

constexpr const char* kExamples = R"(Examples:
  hasheryd
  hasheryd --device cuda:1 --data-dir /var/lib/hashery --memory-limit 20GiB
  hasheryd --listen 127.0.0.1:0 --listen unix:/run/hashery.sock)";

constexpr int64_t kSmallestMessageLimit = 1024;

// The flags as they were typed.
struct Words {
  std::vector<std::string> listen = {"127.0.0.1:7411"};
  std::string device = "auto";
  std::string data_dir = "./hashery-data";
  std::string same_host_socket = "auto";
  bool insecure = false;
};

// A flag that sets a number. Its variable is HASHERY_ and its name in capitals.
struct NumberFlag {
  enum class Unit : uint8_t { kBytes, kCount };

  std::string name;
  int64_t* value;
  Unit unit;
  std::string help;
  int64_t least = 1;
  int64_t most = INT64_MAX;
  std::string typed;

  absl::Status Read() const {
    if (typed.empty()) return absl::OkStatus();
    if (unit == Unit::kBytes) {
      HASHERY_ASSIGN_OR_RETURN(*value, ParseByteSize(typed));
    } else if (!absl::SimpleAtoi(typed, value)) {
      return InvalidArgument("got ", Quoted(typed), ", expected a whole number");
    }
    if (*value >= least && *value <= most) return absl::OkStatus();
    return InvalidArgument("got ", Quoted(typed), ", expected ",
                           *value < least ? "at least " : "at most ", *value < least ? least : most,
                           unit == Unit::kBytes ? " bytes" : "");
  }
};

std::vector<NumberFlag> NumberFlags(ServerFlags& flags) {
  constexpr auto kBytes = NumberFlag::Unit::kBytes;
  constexpr auto kCount = NumberFlag::Unit::kCount;
  ServerLimits& limits = flags.server.limits;
  return {{"--memory-limit", &flags.memory_limit, kBytes,
           "Default all of a GPU's memory, or 3/4 of the host's"},
          {"--session-memory-limit", &flags.runtime.session_memory_limit_bytes, kBytes,
           "The most that one session may grow to. Default no limit"},
          {"--max-message-size", &flags.runtime.max_message_bytes, kBytes,
           "The largest request or reply. Default 1536MiB, at most 2047MiB", kSmallestMessageLimit,
           kLargestMessageBytes},
          {"--max-queued-bytes", &limits.max_queued_bytes, kBytes,
           "Of large requests and their replies. Default 8GiB"},
          {"--max-sessions", &flags.runtime.max_sessions, kCount, "Default 10000"},
          {"--max-streams", &limits.max_streams, kCount,
           "Open scans, pipelines, snapshots, backups and restores. Default 1024"},
          {"--max-sockets", &limits.max_sockets, kCount, "Of the same-host channel. Default 1024"},
          {"--max-buffers", &limits.max_buffers, kCount, "Its staging buffers. Default 4096"},
          {"--max-buffer-bytes", &limits.max_buffer_bytes, kBytes,
           "Their size in all. Default 1/4 of the host's memory"}};
}

absl::Status Interpret(const Words& words, const std::vector<NumberFlag>& numbers,
                       ServerFlags& flags) {
  if (words.data_dir.empty()) return InvalidArgument("--data-dir: expected a path");
  flags.device = words.device;
  flags.data_dir = words.data_dir;
  for (const std::string& text : words.listen) {
    HASHERY_ASSIGN_OR_RETURN(const ListenAddress address,
                             WithContext(ListenAddress::Parse(text), "--listen"));
    if (!address.is_local() && !words.insecure) {
      return InvalidArgument("--listen: ", Quoted(text), " is not a loopback address, and anyone ",
                             "who reaches it can read and change every session; add --insecure ",
                             "to allow that");
    }
    flags.server.listen.push_back(address);
  }
  if (words.same_host_socket.empty()) {
    return InvalidArgument("--same-host-socket: expected auto, off or a path");
  }
  if (words.same_host_socket != "auto") flags.server.same_host_socket = words.same_host_socket;
  if (words.same_host_socket == "off") flags.server.same_host_socket.reset();
  for (const NumberFlag& number : numbers)
    HASHERY_RETURN_IF_ERROR(WithContext(number.Read(), number.name));
  // So that one session cannot take it all.
  flags.runtime.batcher.max_queued_bytes = flags.server.limits.max_queued_bytes / 2;
  return absl::OkStatus();
}

}  // namespace

std::variant<ServerFlags, int> ParseServerFlags(int argc, const char* const* argv) {
  Words words;
  CLI::App app("Serves GPU hash tables and voxelization over gRPC.", "hasheryd");
  app.footer(kExamples);
  app.set_version_flag("--version", "hasheryd " + Version());
  app.add_option("--listen", words.listen, "Where to listen; repeatable. Default 127.0.0.1:7411")
      ->type_name("HOST:PORT|unix:PATH")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->envname("HASHERY_LISTEN");
  app.add_option("--device", words.device, "Default auto: the first GPU if usable, else the CPU")
      ->type_name("auto|cpu|cuda:N")
      ->envname("HASHERY_DEVICE");
  app.add_option("--data-dir", words.data_dir, "Where sessions are kept. Default ./hashery-data")
      ->type_name("DIR")
      ->envname("HASHERY_DATA_DIR");
  app.add_option("--same-host-socket", words.same_host_socket,
                 "Default auto: reachable in the server's network namespace")
      ->type_name("auto|off|PATH")
      ->envname("HASHERY_SAME_HOST_SOCKET");
  ServerFlags flags;
  std::vector<NumberFlag> numbers = NumberFlags(flags);
  for (NumberFlag& number : numbers) {
    const std::string words_of_name = absl::StrReplaceAll(number.name.substr(1), {{"-", "_"}});
    app.add_option(number.name, number.typed, number.help)
        ->type_name(number.unit == NumberFlag::Unit::kBytes ? "SIZE" : "N")
        ->envname("HASHERY" + absl::AsciiStrToUpper(words_of_name));
  }
  app.add_flag("--insecure", words.insecure, "Allow an address that other machines can reach")
      ->envname("HASHERY_INSECURE");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitWrongUsage;
  }

  const absl::Status status = Interpret(words, numbers, flags);
  if (status.ok()) return flags;
  std::cerr << "hasheryd: " << status.message() << '\n';
  return kExitWrongUsage;
}

}  // namespace hashery
