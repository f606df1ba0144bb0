// hashery: the command-line client. Runs the command, and after a failure says what to do next.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <new>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/flags/command_line.h"
#include "client/cli/printing/output.h"
#include "client/cpp/client.h"
#include "proto/event_engine.h"

namespace hashery::cli {
namespace {

// For a session that exists, and is not what the command needs, or is at a limit.
std::string AboutSession(const absl::Status& status, const std::string& name, SessionKind needed,
                         const Client& client) {
  const absl::StatusOr<SessionInfo> session = client.Describe(name);
  if (!session.ok()) return "";
  if (session->out_of_service && client.shard_count() > 1) {
    if (!absl::IsDataLoss(status)) return "";
    return absl::StrCat("Its files are untouched. `hashery restore ", name,
                        " FILE --replace`, with that shard's server alone as --server, puts a "
                        "backup in its place.\n");
  }
  if (session->out_of_service) {
    return absl::StrCat("Its files are untouched. `hashery restore ", name,
                        " FILE --replace` puts a backup in its place, and `hashery rm ", name,
                        "` deletes it.\n");
  }
  if (session->kind != needed && std::min(session->kind, needed) != SessionKind::kUnknown) {
    return absl::StrCat("`hashery ", Name(session->kind), " --help` lists the commands for ",
                        Name(session->kind),
                        session->kind == SessionKind::kOccupancy ? " maps" : "s", ".\n");
  }
  if (!absl::IsResourceExhausted(status)) return "";
  return absl::StrCat("`hashery describe ", name,
                      "` and `hashery info` show the limits, and how much is in use.\n");
}

// A line on what to do next, where a failure's message does not say. `client` is null if the
// command had no connection.
std::string Advice(const absl::Status& status, const CommandSpec& command,
                   const Invocation& invocation, const Client* client) {
  const auto takes = [&](const char* flag) {
    return std::ranges::count(command.flags, flag, &Flag::names) > 0;
  };
  if (std::holds_alternative<RunLocally>(command.run)) {
    if (!absl::IsDataLoss(status)) return "";
    return "Nothing was changed. `hashery restore NAME FILE --replace` replaces a session with a "
           "sound backup.\n";
  }
  if (absl::IsUnauthenticated(status)) return "--token-file reads the token from a file.\n";
  if (absl::IsPermissionDenied(status))
    return "`hashery token new --help` shows how to make a token.\n";
  if (client == nullptr && absl::StrContains(status.message(), "TLS")) {
    return "`hashery --help` lists --tls, --tls-ca, --insecure and the other flags for this.\n";
  }
  if (absl::IsUnavailable(status)) {
    return client == nullptr
               ? "Start one with `hasheryd`, or give its address with --server or HASHERY_SERVER.\n"
               : "See the server's log. --retry-time sets how long to wait for it.\n";
  }
  if (client == nullptr && invocation.connect.transport == TransportKind::kSameHost &&
      !absl::IsInvalidArgument(status)) {
    return "Leave out --transport to use gRPC instead.\n";
  }
  if (client == nullptr || invocation.name.empty()) return "";
  if (absl::IsNotFound(status)) {
    return absl::StrCat("`hashery ls` lists the sessions, and `hashery ",
                        Name(std::max(command.kind, SessionKind::kTable)), " create` makes one.\n");
  }
  if (takes("--replace")) {
    return absl::IsAlreadyExists(status) ? "Pass --replace to delete it in the same step.\n" : "";
  }
  if (absl::IsAlreadyExists(status) && takes("--exist-ok")) {
    return absl::StrCat(invocation.create.exist_ok ? "Choose another name" : "Pass --exist-ok",
                        ", or delete it with `hashery rm ", invocation.name, "`.\n");
  }
  if (absl::IsFailedPrecondition(status) || absl::IsDataLoss(status) ||
      absl::IsResourceExhausted(status)) {
    return AboutSession(status, invocation.name, command.kind, *client);
  }
  return "";
}

ExitStatus Execute(const CommandSpec& command, const Invocation& invocation) {
  const auto conclude = [&](absl::Status status, const Client* client) {
    status.Update(FlushOutput());
    if (status.ok()) return ExitStatus::kDone;
    std::cerr << "hashery: " << status.message() << '\n'
              << Advice(status, command, invocation, client);
    return ExitStatus::kFailed;
  };
  if (const auto* run = std::get_if<RunLocally>(&command.run))
    return conclude((*run)(invocation), nullptr);
  const absl::StatusOr<Client> client = Client::Connect(invocation.server, invocation.connect);
  if (client.ok())
    return conclude(std::get<RunOnServer>(command.run)(invocation, *client), &*client);
  const ExitStatus failure = conclude(client.status(), nullptr);
  // Connect gives this code only for a malformed address, token or TLS setting.
  return absl::IsInvalidArgument(client.status()) ? ExitStatus::kWrongUsage : failure;
}

ExitStatus Main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  // gRPC would log each failed TLS handshake, ahead of the error that explains it.
  setenv("GRPC_VERBOSITY", "NONE", 0);
  BypassEventEngine();
  if (argc > 1 && argv[1] == kCompleteCommand) {
    Complete({argv + 2, argv + argc}, std::cout);
    return ExitStatus::kDone;
  }
  Invocation invocation;
  const CommandSpec top = AllCommands(invocation);
  const auto parsed = ParseCommandLine(argc, argv, top, invocation);
  if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
  try {
    return Execute(*std::get<const CommandSpec*>(parsed), invocation);
  } catch (const std::bad_alloc&) {
    std::cerr << "hashery: out of memory; split the input into smaller files\n";
    return ExitStatus::kFailed;
  }
}

}  // namespace
}  // namespace hashery::cli

int main(int argc, char** argv) { return static_cast<int>(hashery::cli::Main(argc, argv)); }
