#include "server/flags.h"

#include <grp.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cstdlib>
#include <iostream>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "client/cpp/transport/address.h"
#include "client/cpp/transport/credentials.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/version.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr const char* kExamples =
    R"(The limits' defaults share out the memory of the host, or of the cgroup. `hashery info` shows them.

Examples:
  hasheryd
  hasheryd --device cuda:1 --data-dir /var/lib/hashery --memory-limit 20GiB
  hasheryd --listen 127.0.0.1:0 --listen unix:/run/hashery.sock
  hasheryd --listen 0.0.0.0:7411 --tls-cert server.pem --tls-key server.key --tokens tokens.txt
  hasheryd --listen 127.0.0.1:7412 --data-dir follower --follow 127.0.0.1:7411)";

constexpr int64_t kSmallestMessageLimit = 1024;

// The flags that need interpreting, as they were typed.
struct Words {
  std::vector<std::string> listen = {"127.0.0.1:7411"};
  std::string same_host_socket = "auto";
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string group;
  std::string snapshot_interval;
  std::string metrics_listen;
  std::string follow;
  std::string peers;
  std::string follow_token_file;
  std::string max_lag;
  std::string log_format = "text";
};

// A flag that sets a number.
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
           "Default all that is free of a GPU, or up to 3/4 of the host's memory"},
          {"--host-memory-limit", &flags.host_memory_limit, kBytes,
           "For tables' host columns. Default up to 3/4 of the host's memory"},
          {"--session-memory-limit", &flags.runtime.session_memory_limit_bytes, kBytes,
           "The most that one session may grow to. Default no limit"},
          {"--max-message-size", &limits.max_message_size, kBytes,
           "The largest request or reply. Default up to 1536MiB, at most 2047MiB",
           kSmallestMessageLimit, kLargestMessageBytes},
          {"--max-queued-bytes", &limits.max_queued_bytes, kBytes,
           "Of large requests and their replies. Default up to 8GiB"},
          {"--max-kept-result-bytes", &limits.max_kept_result_bytes, kBytes,
           "Of results that are kept for retries. Default up to 256MiB"},
          {"--max-calls", &limits.max_calls, kCount, "Open calls over gRPC. Default up to 65536"},
          {"--max-connections", &limits.max_connections, kCount, "Open gRPC connections"},
          {"--max-sessions", &flags.runtime.max_sessions, kCount, "Default 10000"},
          {"--max-streams", &limits.max_streams, kCount,
           "Open scans, pipelines, snapshots, backups and restores. Default up to 1024"},
          {"--max-sockets", &limits.max_sockets, kCount,
           "Of the same-host channel. Default up to 1024"},
          {"--max-buffers", &limits.max_buffers, kCount, "Its staging buffers. Default 4096"},
          {"--max-buffer-bytes", &limits.max_buffer_bytes, kBytes, "Their size in all"}};
}

// An empty value, as a template leaves for a missing secret, must not turn a guard off.
absl::Status CheckGuardsAreNamed(const CLI::App& app) {
  for (const char* flag :
       {"--tokens", "--tls-cert", "--tls-key", "--tls-client-ca", "--follow-token-file",
        "--follow-tls-ca", "--follow-tls-cert", "--follow-tls-key"}) {
    const CLI::Option& option = *app.get_option(flag);
    const bool is_given =
        option.count() > 0 || std::getenv(option.get_envname().c_str()) != nullptr;
    if (is_given && (option.count() == 0 || option.results().back().empty())) {
      const std::string& variable = option.get_envname();
      return InvalidArgument(flag, ": it", variable.empty() ? "" : " or ", variable,
                             " is empty, expected a path");
    }
  }
  return absl::OkStatus();
}

// The group that --group names, by its name or its number.
absl::StatusOr<gid_t> ParseGroup(const std::string& word) {
  gid_t number = 0;
  group entry{};
  group* named = nullptr;
  std::vector<char> members(size_t{1} << 20);
  getgrnam_r(word.c_str(), &entry, members.data(), members.size(), &named);
  if (named != nullptr) {
    number = named->gr_gid;
  } else if (!absl::SimpleAtoi(word, &number) || number == static_cast<gid_t>(-1)) {
    return InvalidArgument("got ", Quoted(word), ", expected the name or number of a group");
  }
  if (geteuid() == 0 || group_member(number) != 0 || getegid() == number) return number;
  return InvalidArgument("got ", Quoted(word), ", expected a group that this user is in");
}

absl::Status InterpretSecurity(const Words& words, ServerOptions& server) {
  if (!words.group.empty()) {
    HASHERY_ASSIGN_OR_RETURN(server.group, WithContext(ParseGroup(words.group), "--group"));
  }
  if (!words.tls_cert.empty() || !words.tls_key.empty() || !words.tls_client_ca.empty()) {
    if (words.tls_cert.empty() || words.tls_key.empty())
      return InvalidArgument("TLS needs both --tls-cert and --tls-key");
    HASHERY_ASSIGN_OR_RETURN(server.tls,
                             TlsFiles::Read(words.tls_cert, words.tls_key, words.tls_client_ca));
  }
  const bool is_guarded =
      server.tls && (!server.tokens_path.empty() || !words.tls_client_ca.empty());
  for (const ListenAddress& address : server.listen) {
    if (address.is_local() || is_guarded || server.is_insecure) continue;
    return InvalidArgument(
        "--listen: ", Quoted(address.ToString()),
        " is not a loopback address, and so needs TLS (--tls-cert and --tls-key) "
        "and authentication (--tokens or --tls-client-ca); add --insecure to do without");
  }
  return absl::OkStatus();
}

absl::Status InterpretMonitoring(const Words& words, ServerFlags& flags) {
  constexpr std::array<absl::string_view, 2> kFormats = {"text", "json"};
  HASHERY_ASSIGN_OR_RETURN(flags.log_format,
                           ParseWord<LogFormat>("--log-format", kFormats, words.log_format));
  if (words.metrics_listen.empty()) return absl::OkStatus();
  const absl::StatusOr<ListenAddress> address = ListenAddress::Parse(words.metrics_listen);
  if (!address.ok() || address->is_socket()) {
    return InvalidArgument("--metrics-listen: got ", Quoted(words.metrics_listen),
                           ", expected HOST:PORT");
  }
  flags.server.metrics_listen = *address;
  return absl::OkStatus();
}

absl::StatusOr<std::chrono::microseconds> ParseTime(absl::string_view flag,
                                                    const std::string& typed) {
  absl::Duration time;
  if (!absl::ParseDuration(typed, &time) || time < absl::Milliseconds(1) ||
      time > absl::Hours(24 * 365)) {
    return InvalidArgument(flag, ": got ", Quoted(typed),
                           ", expected a time from 1ms to 8760h, such as 30s or 5m");
  }
  return absl::ToChronoMicroseconds(time);
}

absl::Status InterpretReplication(const Words& words, ServerOptions& server) {
  GroupOptions& group = server.replication;
  if (!words.follow.empty() && !words.peers.empty()) {
    return InvalidArgument("got both --follow and --peers; a follower needs only --follow");
  }
  group.starts_as_follower = !words.follow.empty();
  const char* const flag = group.starts_as_follower ? "--follow" : "--peers";
  if (const std::string list = words.follow + words.peers; !list.empty()) {
    HASHERY_ASSIGN_OR_RETURN(group.peers, WithContext(internal::ParseAddresses(list), flag));
  }
  if (!group.advertise.empty()) {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<std::string> own,
                             WithContext(internal::ParseAddresses(group.advertise), "--advertise"));
    if (own.size() != 1) return InvalidArgument("--advertise: expected one address");
    group.advertise = own.front();
  }
  if (!words.max_lag.empty()) {
    HASHERY_ASSIGN_OR_RETURN(group.max_lag, ParseTime("--max-lag", words.max_lag));
  }
  if (!words.follow_token_file.empty()) {
    HASHERY_ASSIGN_OR_RETURN(
        group.dial.token,
        WithContext(internal::ReadSecretFile(words.follow_token_file), "--follow-token-file"));
  }
  group.dial.insecure = server.is_insecure;
  if (group.peers.empty()) return absl::OkStatus();
  return WithContext(internal::LoadCredentials(group.peers, group.dial).status(), flag);
}

absl::Status Interpret(const Words& words, const std::vector<NumberFlag>& numbers,
                       ServerFlags& flags) {
  if (flags.data_dir.empty()) return InvalidArgument("--data-dir: expected a path");
  for (const std::string& text : words.listen) {
    HASHERY_ASSIGN_OR_RETURN(const ListenAddress address,
                             WithContext(ListenAddress::Parse(text), "--listen"));
    flags.server.listen.push_back(address);
  }
  HASHERY_RETURN_IF_ERROR(InterpretSecurity(words, flags.server));
  HASHERY_RETURN_IF_ERROR(InterpretMonitoring(words, flags));
  if (words.same_host_socket.empty()) {
    return InvalidArgument("--same-host-socket: expected auto, off or a path");
  }
  if (words.same_host_socket != "auto") flags.server.same_host_socket = words.same_host_socket;
  if (words.same_host_socket == "off") flags.server.same_host_socket.reset();
  for (const NumberFlag& number : numbers)
    HASHERY_RETURN_IF_ERROR(WithContext(number.Read(), number.name));
  if (!words.snapshot_interval.empty()) {
    HASHERY_ASSIGN_OR_RETURN(flags.runtime.save_interval,
                             ParseTime("--snapshot-interval", words.snapshot_interval));
  }
  return InterpretReplication(words, flags.server);
}

// `parse` gives `app` its words, and may throw CLI::ParseError.
absl::StatusOr<ServerFlags> Parse(CLI::App& app, bool reads_variables,
                                  absl::FunctionRef<void()> parse) {
  Words words;
  ServerFlags flags;
  // Each flag's variable is HASHERY_ and its name in capitals.
  const auto variable = [&](const std::string& flag) {
    if (!reads_variables) return std::string();
    return "HASHERY" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.substr(1), {{"-", "_"}}));
  };
  const auto add = [&](const std::string& flag, auto& value, const char* type,
                       const std::string& help) {
    return app.add_option(flag, value, help)->type_name(type)->envname(variable(flag));
  };
  add("--listen", words.listen, "HOST:PORT|unix:PATH",
      "Where to listen; repeatable. Default 127.0.0.1:7411")
      ->delimiter(',')
      ->allow_extra_args(false);
  add("--device", flags.device, "auto|cpu|cuda:N",
      "Default auto: the first GPU if usable, else the CPU");
  add("--data-dir", flags.data_dir, "DIR", "Where sessions are kept. Default ./hashery-data");
  add("--snapshot-interval", words.snapshot_interval, "TIME",
      "How long the durability snapshot leaves a write unsaved. Default 1m");
  add("--same-host-socket", words.same_host_socket, "auto|off|PATH",
      "Default auto: reachable in the server's network namespace");
  add("--metrics-listen", words.metrics_listen, "HOST:PORT",
      "Serve /metrics, /healthz and /readyz, to anyone");
  add("--log-format", words.log_format, "text|json", "Default text");
  add("--tls-cert", words.tls_cert, "FILE", "The server's certificate and its chain, in PEM");
  add("--tls-key", words.tls_key, "FILE", "Its private key");
  add("--tls-client-ca", words.tls_client_ca, "FILE",
      "Let in only clients with a certificate from these");
  add("--tokens", flags.server.tokens_path, "FILE",
      "Lines of TOKEN read|write|admin PATTERN [memory=SIZE]");
  add("--group", words.group, "GROUP", "Let in its members, beside this user and root");
  app.add_flag("--insecure", flags.server.is_insecure,
               "Let in anyone unless there are --tokens, at any address, with or without TLS")
      ->envname(variable("--insecure"));
  GroupOptions& group = flags.server.replication;
  const CLI::Option* const follow =
      add("--follow", words.follow, "HOST:PORT,...",
          "Hold the sessions of whichever of these is the primary, read-only");
  add("--peers", words.peers, "HOST:PORT,...",
      "Start as the primary, and follow one of these once it has been promoted");
  add("--advertise", group.advertise, "HOST:PORT",
      "Where the other servers reach this one. Default from --listen");
  add("--follow-token-file", words.follow_token_file, "FILE",
      "This server's token for the others. Default HASHERY_TOKEN");
  add("--follow-tls-ca", group.dial.tls.ca_file, "FILE",
      "Who signed their certificates. Default as for a client, from HASHERY_TLS*");
  add("--follow-tls-cert", group.dial.tls.cert_file, "FILE", "A client certificate for them");
  add("--follow-tls-key", group.dial.tls.key_file, "FILE", "Its private key");
  add("--max-lag", words.max_lag, "TIME",
      "A follower further behind is not ready. Default 10s, and only while the primary is up");
  std::vector<NumberFlag> numbers = NumberFlags(flags);
  for (NumberFlag& number : numbers) {
    add(number.name, number.typed, number.unit == NumberFlag::Unit::kBytes ? "SIZE" : "N",
        number.help);
  }
  parse();

  HASHERY_RETURN_IF_ERROR(CheckGuardsAreNamed(app));
  // It would start a second primary.
  if (follow->count() > 0 && words.follow.empty()) {
    return InvalidArgument("--follow: it is empty, expected the primary's address");
  }
  HASHERY_RETURN_IF_ERROR(Interpret(words, numbers, flags));
  return flags;
}

}  // namespace

std::variant<ServerFlags, int> ParseServerFlags(int argc, const char* const* argv) {
  CLI::App app("Serves GPU hash tables and voxelization over gRPC.", "hasheryd");
  app.footer(kExamples);
  app.set_version_flag("--version", "hasheryd " + Version());
  try {
    const auto flags = Parse(app, /*reads_variables=*/true, [&] { app.parse(argc, argv); });
    if (flags.ok()) return *flags;
    std::cerr << "hasheryd: " << flags.status().message() << '\n';
    return kExitWrongUsage;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitWrongUsage;
  }
}

absl::StatusOr<ServerFlags> ReadServerFlags(const std::vector<std::string>& words) {
  CLI::App app;
  app.set_help_flag();
  // CLI11 takes the words from the back.
  std::vector<std::string> reversed(words.rbegin(), words.rend());
  try {
    return Parse(app, /*reads_variables=*/false, [&] { app.parse(reversed); });
  } catch (const CLI::ParseError& error) {
    return InvalidArgument(error.what());
  }
}

}  // namespace hashery
