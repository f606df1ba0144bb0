#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "client/cli/flags/command_spec.h"
#include "client/cli/printing/output.h"
#include "client/cpp/client.h"

namespace hashery::cli {

// The tables of commands. Their flags store into `target`.
std::vector<CommandSpec> SessionCommands(Invocation& target);
CommandSpec TableCommands(Invocation& target);
CommandSpec GridCommands(Invocation& target);
CommandSpec OccupancyCommands(Invocation& target);
CommandSpec TokenCommands(Invocation& target);

// The commands that are long enough for a file of their own.
CommandSpec PublishCommand(Invocation& target);
CommandSpec PromoteCommand(Invocation& target);
CommandSpec StandbyCommand(Invocation& target);
CommandSpec TableChangesCommand(Invocation& target);
CommandSpec TableCreateCommand(Invocation& target);
CommandSpec TableExportCommand(Invocation& target);
CommandSpec TableImportCommand(Invocation& target);
CommandSpec GridCreateCommand(Invocation& target);
CommandSpec GridInsertCommand(Invocation& target);
CommandSpec GridRegisterCommand(Invocation& target);
CommandSpec GridMergeCommand(Invocation& target);
CommandSpec GridImportCommand(Invocation& target);
CommandSpec OccupancyCreateCommand(Invocation& target);
CommandSpec OccupancyInsertCommand(Invocation& target);
CommandSpec VoxelizeCommand(Invocation& target);
CommandSpec CompletionCommand(Invocation& target);

// Adds to an error what became of the work, such as "nothing was inserted".
inline absl::Status WithOutcome(const absl::Status& status, absl::string_view outcome) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(status.message(), "; ", outcome)};
}

// The same for a load that stopped part-way, such as "3 files went in".
inline absl::Status WithLoadSoFar(const absl::Status& status, absl::string_view went_in) {
  // The session has lost writes, or has been replaced.
  if (!absl::IsDataLoss(status) && !absl::IsAborted(status)) return WithOutcome(status, went_in);
  return WithOutcome(status, absl::StrCat(went_in, ", but what went in may be gone again"));
}

// How many whole rows of a table fit in about `bytes`, and in one of this server's messages.
int64_t RowsInBatch(const TableSpec& table, const ServerInfo& server, int64_t bytes);

// Says how many lines --skip-blank-keys passed over, if any.
void NoteBlankKeys(const formats::RecordReader& reader);

// For keys of more than 15 digits: says so if they went to a CSV file as numbers.
void NoteLongKeys(const Invocation& invocation);

// Whether each key or point of a find's reply was found, as a tensor of bools.
inline Tensor FoundFlags(const SharedTensor& rows) {
  Tensor found{{DType::kBool, rows.type.shape}};
  for (const int64_t row : rows.values<int64_t>()) found.data += row >= 0 ? '\1' : '\0';
  return found;
}

}  // namespace hashery::cli
