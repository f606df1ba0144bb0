#include "server/flags.h"

#include <CLI/CLI.hpp>
#include <iostream>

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
  std::string memory_limit;
  std::string max_message_size;
  bool insecure = false;
};

absl::StatusOr<int64_t> ReadSize(absl::string_view flag, const std::string& text, int64_t least,
                                 int64_t most) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, WithContext(ParseByteSize(text), flag));
  if (bytes >= least && bytes <= most) return bytes;
  return InvalidArgument(flag, ": got ", Quoted(text), ", expected ",
                         bytes < least ? "at least " : "at most ", bytes < least ? least : most,
                         " bytes");
}

absl::StatusOr<ServerFlags> Interpret(const Words& words) {
  if (words.data_dir.empty()) return InvalidArgument("--data-dir: expected a path");
  ServerFlags flags{.device = words.device, .data_dir = words.data_dir};
  for (const std::string& text : words.listen) {
    HASHERY_ASSIGN_OR_RETURN(const ListenAddress address,
                             WithContext(ListenAddress::Parse(text), "--listen"));
    if (!address.is_local() && !words.insecure) {
      return InvalidArgument("--listen: ", Quoted(text), " is not a loopback address, and anyone ",
                             "who reaches it can read and change every session; add --insecure ",
                             "to allow that");
    }
    flags.listen.push_back(address);
  }
  if (!words.memory_limit.empty()) {
    HASHERY_ASSIGN_OR_RETURN(flags.memory_limit,
                             ReadSize("--memory-limit", words.memory_limit, 1, INT64_MAX));
  }
  if (!words.max_message_size.empty()) {
    HASHERY_ASSIGN_OR_RETURN(flags.max_message_bytes,
                             ReadSize("--max-message-size", words.max_message_size,
                                      kSmallestMessageLimit, kLargestMessageBytes));
  }
  return flags;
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
  app.add_option("--memory-limit", words.memory_limit,
                 "Default all of a GPU's memory, or 3/4 of the host's")
      ->type_name("SIZE")
      ->envname("HASHERY_MEMORY_LIMIT");
  app.add_option("--max-message-size", words.max_message_size,
                 "The largest request or reply. Default 1536MiB, at most 2047MiB")
      ->type_name("SIZE")
      ->envname("HASHERY_MAX_MESSAGE_SIZE");
  app.add_flag("--insecure", words.insecure, "Allow an address that other machines can reach")
      ->envname("HASHERY_INSECURE");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitWrongUsage;
  }

  absl::StatusOr<ServerFlags> flags = Interpret(words);
  if (flags.ok()) return *std::move(flags);
  std::cerr << "hasheryd: " << flags.status().message() << '\n';
  return kExitWrongUsage;
}

}  // namespace hashery
