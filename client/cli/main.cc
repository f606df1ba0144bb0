// hashery: the command-line client.

#include <cstdlib>
#include <iostream>
#include <new>

#include "client/cli/commands/commands.h"
#include "client/cli/printing/advice.h"
#include "engine/core/status.h"
#include "proto/event_engine.h"

namespace hashery::cli {
namespace {

absl::Status Run(const Context& context) {
  const auto& [invocation, client, printer, remarks] = context;
  const std::string& name = invocation.name;
  switch (invocation.command) {
    case Command::kInfo:
      return RunInfo(context);
    case Command::kList: {
      HASHERY_ASSIGN_OR_RETURN(const std::vector<SessionInfo> sessions, client.List());
      printer.List(sessions);
      break;
    }
    case Command::kDescribe:
      return RunDescribe(context);
    case Command::kClear:
      HASHERY_RETURN_IF_ERROR(client.Clear(name));
      printer.Cleared(name);
      break;
    case Command::kRemove:
      HASHERY_RETURN_IF_ERROR(client.Delete(name));
      printer.Removed(name);
      break;
    case Command::kRename:
      HASHERY_RETURN_IF_ERROR(client.Rename(name, invocation.new_name, {invocation.replace}));
      printer.Renamed(name, invocation.new_name);
      break;
    case Command::kSnapshot:
      return RunSnapshot(context);
    case Command::kBackup:
      return RunBackup(context);
    case Command::kRestore:
      return RunRestore(context);
    case Command::kCheck:
    case Command::kTokenNew:
    case Command::kTokenShow:
    case Command::kCompletion:
      break;  // They ran without a server.
    case Command::kTableCreate:
    case Command::kGridCreate:
      return RunCreate(context);
    case Command::kTableInsert:
      return RunInsert(context);
    case Command::kTableFind:
      return RunFind(context);
    case Command::kTableErase:
      return RunErase(context);
    case Command::kTableExport:
      return RunExport(context);
    case Command::kTableImport:
      return RunImport(context);
    case Command::kTableStats:
    case Command::kTableReserve:
    case Command::kTableShrink:
    case Command::kTableSetIndex:
      return RunUpkeep(context);
    case Command::kGridInsert:
      return RunGridInsert(context);
    case Command::kGridFind:
    case Command::kGridNearest:
      return RunGridFind(context);
    case Command::kGridErase:
      return RunGridErase(context);
    case Command::kGridExport:
      return RunGridExport(context);
    case Command::kVoxelize:
      return RunVoxelize(context);
  }
  return absl::OkStatus();
}

ExitStatus Conclude(absl::Status status, const Invocation& invocation, const Client* client) {
  if (!std::cout.flush()) status.Update(absl::UnknownError("cannot write to standard output"));
  if (status.ok()) return ExitStatus::kDone;
  std::cerr << "hashery: " << status.message() << '\n' << Advice(status, invocation, client);
  return ExitStatus::kFailed;
}

ExitStatus ConnectAndRun(const Invocation& invocation) {
  const auto printer = invocation.json ? NewJsonPrinter(std::cout) : NewTextPrinter(std::cout);
  if (invocation.command == Command::kCheck) {
    return Conclude(RunCheck(invocation, *printer, std::cerr), invocation, nullptr);
  }
  if (invocation.command == Command::kCompletion) {
    printer->Script(invocation.shell);
    return Conclude(absl::OkStatus(), invocation, nullptr);
  }
  if (invocation.command == Command::kTokenNew) {
    const absl::StatusOr<std::string> token = NewToken();
    if (token.ok()) printer->Token(*token, invocation.grant);
    return Conclude(token.status(), invocation, nullptr);
  }
  if (invocation.command == Command::kTokenShow) {
    const absl::StatusOr<std::string> token = LocalTokenAt(invocation.server);
    if (token.ok()) printer->LocalToken(*token);
    return Conclude(token.status(), invocation, nullptr);
  }
  const absl::StatusOr<Client> client = Client::Connect(invocation.server, invocation.connect);
  if (client.ok())
    return Conclude(Run({invocation, *client, *printer, std::cerr}), invocation, &*client);
  const ExitStatus failure = Conclude(client.status(), invocation, nullptr);
  // Connect refuses only an unsound address, token or TLS setting with this code.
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
  const std::variant<Invocation, ExitStatus> parsed = ParseCommandLine(argc, argv);
  if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
  try {
    return ConnectAndRun(std::get<Invocation>(parsed));
  } catch (const std::bad_alloc&) {
    std::cerr << "hashery: out of memory; split the input into smaller files\n";
    return ExitStatus::kFailed;
  }
}

}  // namespace
}  // namespace hashery::cli

int main(int argc, char** argv) { return static_cast<int>(hashery::cli::Main(argc, argv)); }
