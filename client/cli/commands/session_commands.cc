// The commands for sessions of any kind, such as info, describe and backup.

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "client/cli/commands/commands.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/server_report.h"
#include "client/cli/printing/session_reports.h"
#include "client/cli/printing/value_text.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"
#include "engine/storage/check.h"

namespace hashery::cli {
namespace {

absl::StatusOr<std::vector<SessionReport>> CheckPath(const std::string& path) {
  std::error_code error;
  const bool is_directory = std::filesystem::is_directory(path, error);
  if (error) {
    return absl::FailedPreconditionError(
        absl::StrCat(formats::DisplayName(path), ": cannot open it: ", error.message()));
  }
  if (is_directory) return CheckDataDirectory(path);
  return std::vector{CheckBackup(path)};
}

// Empty for one server.
std::vector<Client> ShardsOf(const Client& client) {
  return client.shard_count() > 1 ? client.shards() : std::vector<Client>();
}

absl::StatusOr<ServerState> StateOf(const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(ServerInfo info, client.Info());
  return ServerState{client.address(), client.transport(), std::move(info)};
}

absl::Status RunInfo(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const ServerState total, StateOf(client));
  std::vector<ServerState> shards;
  for (const Client& shard : ShardsOf(client)) {
    HASHERY_ASSIGN_OR_RETURN(shards.emplace_back(), StateOf(shard));
  }
  return PrintInfo(invocation, total, shards);
}

absl::Status RunList(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<SessionInfo> sessions, client.List());
  return PrintList(invocation, sessions);
}

absl::Status RunDescribe(const Invocation& invocation, const Client& client) {
  const std::string& name = invocation.name;
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo session, client.Describe(name));
  std::vector<ShardState> shards;
  for (const Client& shard : ShardsOf(client)) {
    const absl::StatusOr<SessionInfo> own = shard.Describe(name);
    const SessionInfo missing{
        .name = name, .problem = std::string(own.status().message()), .out_of_service = true};
    shards.push_back({shard.address(), own.value_or(missing)});
  }
  return PrintDescription(invocation, session, shards);
}

absl::Status RunClear(const Invocation& invocation, const Client& client) {
  const std::string& name = invocation.name;
  HASHERY_RETURN_IF_ERROR(client.Clear(name));
  return Print(invocation, {{"name", name}, {"cleared", true}}, "cleared " + name);
}

absl::Status RunRemove(const Invocation& invocation, const Client& client) {
  const std::string& name = invocation.name;
  HASHERY_RETURN_IF_ERROR(client.Delete(name));
  return Print(invocation, {{"name", name}, {"removed", true}}, "removed " + name);
}

absl::Status RunRename(const Invocation& invocation, const Client& client) {
  const std::string& name = invocation.name;
  HASHERY_RETURN_IF_ERROR(client.Rename(name, invocation.new_name, {invocation.replace}));
  return Print(invocation, {{"name", invocation.new_name}, {"old_name", name}},
               "renamed " + name + " to " + invocation.new_name);
}

absl::Status RunSnapshot(const Invocation& invocation, const Client& client) {
  Progress progress;
  progress.Announce("writing a snapshot");
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo session, client.Snapshot(invocation.name));
  progress.Erase();
  return Print(invocation, ToJson(session),
               absl::StrCat("wrote a snapshot of ", session.name, ", whose files now take ",
                            FormatByteSize(session.disk_bytes)));
}

absl::Status CheckBackupFlags(const Invocation& invocation) {
  if (invocation.output != "-" || isatty(STDOUT_FILENO) == 0) return absl::OkStatus();
  return InvalidArgument("--output: a backup is not text; redirect it, or name a file");
}

absl::Status RunBackup(const Invocation& invocation, const Client& client) {
  Progress progress;
  HASHERY_ASSIGN_OR_RETURN(
      const BackupReply reply,
      client.Backup(invocation.name, invocation.output, {progress.OfBytes("backing up")}));
  progress.Erase();
  return Print(
      invocation,
      {{"name", invocation.name}, {"bytes", reply.bytes}, {"output", invocation.output}},
      absl::StrCat("backed up ", invocation.name, " to ", formats::DisplayName(invocation.output),
                   " (", FormatByteSize(reply.bytes), ")"));
}

absl::Status RunRestore(const Invocation& invocation, const Client& client) {
  Progress progress;
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo session,
                           client.Restore(invocation.name, invocation.files.front(),
                                          {invocation.replace, progress.OfBytes("restoring")}));
  progress.Erase();
  if (!session.warning.empty()) std::cerr << "warning: " << session.warning << '\n';
  return Print(invocation, ToJson(session),
               absl::StrCat("restored ", KindName(session.kind), " ", session.name, ", with ",
                            SizeText(session)));
}

absl::Status RunCheck(const Invocation& invocation) {
  const std::string& path = invocation.files.front();
  Progress progress;
  progress.Announce("checking every byte");
  HASHERY_ASSIGN_OR_RETURN(const std::vector<SessionReport> reports, CheckPath(path));
  progress.Erase();
  absl::Status printed = PrintCheck(invocation, reports);
  const int64_t unusable = std::ranges::count_if(
      reports, [](const SessionReport& report) { return !report.status.ok(); });
  if (unusable == 0) return printed;
  if (reports.front().path == path) {
    return InvalidArgument(formats::DisplayName(path), ": it cannot be restored");
  }
  return absl::DataLossError(absl::StrCat(formats::DisplayName(path), ": ", unusable, " of ",
                                          Counted(std::ssize(reports), "session"),
                                          " cannot be used"));
}

}  // namespace

std::vector<CommandSpec> SessionCommands(Invocation& target) {
  const Flag name = NameFlag(target);
  const Flag replace =
      Switch("--replace", "Delete a session that has the name, in the same step", target.replace);
  return {
      {"info", RunInfo, "Show the server's device, memory, limits and counters",
       "hashery info\n  hashery info --server unix:/run/hashery.sock --json"},
      {"ls", RunList, "List the sessions", "hashery ls\n  hashery ls --json"},
      {"describe",
       RunDescribe,
       "Show a session's definition and size",
       "hashery describe users",
       {name}},
      {"clear", RunClear, "Empty a session and keep its definition", "hashery clear users", {name}},
      {"rm", RunRemove, "Delete a session", "hashery rm users", {name}},
      {"rename",
       RunRename,
       "Give a session another name, in one step",
       "hashery rename users-v2 users --replace",
       {name,
        {"NEW_NAME", "", "Its name afterwards", SessionName(target.new_name), Occurs::kRequired},
        replace}},
      PublishCommand(target),
      {"snapshot",
       RunSnapshot,
       "Write a session to the server's disk now, and cut its log",
       "hashery snapshot users",
       {name}},
      {"backup",
       RunBackup,
       "Copy a session, as of one moment, to a file",
       "hashery backup users -o users.backup\n"
       "  hashery backup users -o - | zstd > users.backup.zst",
       {name, OutputFlag(target, "The backup file; - is stdout", Occurs::kRequired)},
       CheckBackupFlags},
      {"restore",
       RunRestore,
       "Make a session from a backup file, under any name",
       "hashery restore users users.backup --replace\n"
       "  zstdcat users.backup.zst | hashery restore users-monday -",
       {name, FileFlag(target, "The backup file; - is stdin"), replace}},
      PromoteCommand(target),
      StandbyCommand(target),
      {"check",
       RunCheck,
       "Look for damage in a data directory or a backup, with no server",
       "hashery check ./hashery-data\n  hashery check users.backup --json",
       {{"PATH", "", "A data directory that no server is using, or a backup file",
         Paths(target.files), Occurs::kRequired}}},
  };
}

}  // namespace hashery::cli
