#include "client/cli/flags/command_spec.h"

namespace hashery::cli {

std::vector<CommandSpec> SessionCommands(Invocation& target) {
  const Flag name = NameFlag(target);
  const Flag replace =
      Switch("--replace", "Delete a session that has the name, in the same step", target.replace);
  return {
      {Command::kInfo, "info", "Show the server's device, memory, limits and counters",
       "hashery info\n  hashery info --server unix:/run/hashery.sock --json"},
      {Command::kList, "ls", "List the sessions", "hashery ls\n  hashery ls --json"},
      {Command::kDescribe,
       "describe",
       "Show a session's definition and size",
       "hashery describe users",
       {name}},
      {Command::kClear,
       "clear",
       "Empty a session and keep its definition",
       "hashery clear users",
       {name}},
      {Command::kRemove, "rm", "Delete a session", "hashery rm users", {name}},
      {Command::kRename,
       "rename",
       "Give a session another name, in one step",
       "hashery rename users-v2 users --replace",
       {name,
        {"NEW_NAME", "", "Its name afterwards", SessionName(target.new_name), Occurs::kRequired},
        replace}},
      {Command::kSnapshot,
       "snapshot",
       "Write a session to the server's disk now, and cut its log",
       "hashery snapshot users",
       {name}},
      {Command::kBackup,
       "backup",
       "Copy a session, as of one moment, to a file",
       "hashery backup users -o users.backup\n"
       "  hashery backup users -o - | zstd > users.backup.zst",
       {name, OutputFlag(target, "The backup file; - is stdout", Occurs::kRequired)}},
      {Command::kRestore,
       "restore",
       "Make a session from a backup file, under any name",
       "hashery restore users users.backup --replace\n"
       "  zstdcat users.backup.zst | hashery restore users-monday -",
       {name, FileFlag(target, "The backup file; - is stdin"), replace}},
      {Command::kCheck,
       "check",
       "Look for damage in a data directory or a backup, with no server",
       "hashery check ./hashery-data\n  hashery check users.backup --json",
       {{"PATH", "", "A data directory that no server is using, or a backup file",
         Paths(target.files), Occurs::kRequired}}},
  };
}

}  // namespace hashery::cli
