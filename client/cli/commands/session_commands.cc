// The commands for sessions of any kind: info, describe, snapshot, backup, restore and check.

#include <algorithm>
#include <filesystem>

#include "client/cli/commands/commands.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "engine/core/status.h"
#include "engine/storage/check.h"

namespace hashery::cli {
namespace {

absl::StatusOr<std::vector<SessionReport>> Check(const std::string& path) {
  std::error_code error;
  const bool is_directory = std::filesystem::is_directory(path, error);
  if (error) {
    return absl::FailedPreconditionError(
        absl::StrCat(formats::DisplayName(path), ": cannot open it: ", error.message()));
  }
  if (is_directory) return CheckDataDirectory(path);
  return std::vector{CheckBackup(path)};
}

// None for one server.
std::vector<Client> ShardsOf(const Client& client) {
  return client.shard_count() > 1 ? client.shards() : std::vector<Client>();
}

absl::StatusOr<ServerState> StateOf(const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(ServerInfo info, client.Info());
  return ServerState{client.address(), client.transport(), std::move(info)};
}

}  // namespace

absl::Status RunInfo(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const ServerState total, StateOf(context.client));
  std::vector<ServerState> shards;
  for (const Client& shard : ShardsOf(context.client)) {
    HASHERY_ASSIGN_OR_RETURN(shards.emplace_back(), StateOf(shard));
  }
  context.printer.Info(total, shards);
  return absl::OkStatus();
}

absl::Status RunDescribe(const Context& context) {
  const std::string& name = context.invocation.name;
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo session, context.client.Describe(name));
  std::vector<ShardState> shards;
  for (const Client& shard : ShardsOf(context.client)) {
    const absl::StatusOr<SessionInfo> own = shard.Describe(name);
    const SessionInfo missing{
        .name = name, .problem = std::string(own.status().message()), .out_of_service = true};
    shards.push_back({shard.address(), own.value_or(missing)});
  }
  context.printer.Describe(session, shards);
  return absl::OkStatus();
}

absl::Status RunSnapshot(const Context& context) {
  Progress progress(context.remarks);
  progress.Announce("writing a snapshot");
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo session,
                           context.client.Snapshot(context.invocation.name));
  progress.Erase();
  context.printer.Snapshotted(session);
  return absl::OkStatus();
}

absl::Status RunBackup(const Context& context) {
  const Invocation& invocation = context.invocation;
  Progress progress(context.remarks);
  HASHERY_ASSIGN_OR_RETURN(
      const BackupReply reply,
      context.client.Backup(invocation.name, invocation.output, {progress.OfBytes("backing up")}));
  progress.Erase();
  if (invocation.output != "-")
    context.printer.BackedUp(invocation.name, reply.bytes, invocation.output);
  return absl::OkStatus();
}

absl::Status RunRestore(const Context& context) {
  const Invocation& invocation = context.invocation;
  Progress progress(context.remarks);
  HASHERY_ASSIGN_OR_RETURN(
      const SessionInfo session,
      context.client.Restore(invocation.name, invocation.files.front(),
                             {invocation.replace, progress.OfBytes("restoring")}));
  progress.Erase();
  if (!session.warning.empty()) context.remarks << "warning: " << session.warning << '\n';
  context.printer.Restored(session);
  return absl::OkStatus();
}

absl::Status RunCheck(const Invocation& invocation, Printer& printer, std::ostream& remarks) {
  const std::string& path = invocation.files.front();
  Progress progress(remarks);
  progress.Announce("checking every byte");
  HASHERY_ASSIGN_OR_RETURN(const std::vector<SessionReport> reports, Check(path));
  progress.Erase();
  printer.Checked(path, reports);
  const int64_t unusable = std::ranges::count_if(
      reports, [](const SessionReport& report) { return !report.status.ok(); });
  if (unusable == 0) return absl::OkStatus();
  if (reports.front().path == path) {
    return InvalidArgument(formats::DisplayName(path), ": it cannot be restored");
  }
  return absl::DataLossError(absl::StrCat(formats::DisplayName(path), ": ", unusable, " of ",
                                          Counted(std::ssize(reports), "session"),
                                          " cannot be used"));
}

}  // namespace hashery::cli
