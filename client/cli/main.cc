// hashery: the command-line client.

#include <iostream>
#include <new>

#include "client/cli/commands.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

absl::Status Run(const Context& context) {
  const auto& [invocation, client, printer, remarks] = context;
  const std::string& name = invocation.name;
  switch (invocation.command) {
    case Command::kInfo: {
      HASHERY_ASSIGN_OR_RETURN(const ServerInfo info, client.Info());
      printer.Info(invocation.server, info);
      break;
    }
    case Command::kList: {
      HASHERY_ASSIGN_OR_RETURN(const std::vector<SessionInfo> sessions, client.List());
      printer.List(sessions);
      break;
    }
    case Command::kDescribe: {
      HASHERY_ASSIGN_OR_RETURN(const SessionInfo session, client.Describe(name));
      printer.Describe(session);
      break;
    }
    case Command::kClear:
      HASHERY_RETURN_IF_ERROR(client.Clear(name));
      printer.Cleared(name);
      break;
    case Command::kRemove:
      HASHERY_RETURN_IF_ERROR(client.Delete(name));
      printer.Removed(name);
      break;
    case Command::kRename:
      HASHERY_RETURN_IF_ERROR(client.Rename(name, invocation.new_name, invocation.rename));
      printer.Renamed(name, invocation.new_name);
      break;
    case Command::kTableCreate: {
      HASHERY_RETURN_IF_ERROR(
          client.CreateTable(name, invocation.table, invocation.create).status());
      HASHERY_ASSIGN_OR_RETURN(const SessionInfo session, client.Describe(name));
      printer.Created(session);
      break;
    }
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
    case Command::kVoxelize:
      return RunVoxelize(context);
  }
  return absl::OkStatus();
}

// What to do next, where the message does not say.
std::string Advice(const absl::Status& status, const Invocation& invocation) {
  if (absl::IsUnavailable(status)) {
    return "Start one with `hasheryd`, or give its address with --server or HASHERY_SERVER.\n";
  }
  if (absl::IsNotFound(status) && !invocation.name.empty()) {
    return "`hashery ls` lists the sessions, and `hashery table create` makes one.\n";
  }
  if (absl::IsAlreadyExists(status) && invocation.command == Command::kRename) {
    return "Pass --replace to delete it in the same step.\n";
  }
  if (absl::IsAlreadyExists(status) && invocation.command == Command::kTableCreate) {
    return absl::StrCat(invocation.create.exist_ok ? "Choose another name" : "Pass --exist-ok",
                        ", or delete it with `hashery rm ", invocation.name, "`.\n");
  }
  return "";
}

ExitStatus ConnectAndRun(const Invocation& invocation) {
  const absl::StatusOr<Client> client = Client::Connect(invocation.server);
  absl::Status status = client.status();
  if (client.ok()) {
    const auto printer = invocation.json ? NewJsonPrinter(std::cout) : NewTextPrinter(std::cout);
    status = Run({invocation, *client, *printer, std::cerr});
  }
  if (!std::cout.flush()) status.Update(absl::UnknownError("cannot write to standard output"));
  if (status.ok()) return ExitStatus::kDone;
  std::cerr << "hashery: " << status.message() << '\n' << Advice(status, invocation);
  // Connect refuses only an ill-formed address with this code.
  return absl::IsInvalidArgument(client.status()) ? ExitStatus::kWrongUsage : ExitStatus::kFailed;
}

ExitStatus Main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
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
