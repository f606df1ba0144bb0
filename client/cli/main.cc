// hashery: the command-line client.

#include <cstdlib>
#include <iostream>
#include <new>

#include "client/cli/flags/command_line.h"
#include "client/cli/flags/completion.h"
#include "client/cli/printing/advice.h"
#include "client/cli/printing/output.h"
#include "proto/event_engine.h"

namespace hashery::cli {
namespace {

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
