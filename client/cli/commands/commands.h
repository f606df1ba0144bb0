#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "client/cli/invocation.h"
#include "client/cli/printing/printer.h"
#include "client/cpp/client.h"

namespace hashery::cli {

struct Context {
  const Invocation& invocation;
  const Client& client;
  Printer& printer;
  std::ostream& remarks;  // For notes and warnings, which are no part of the result.
};

inline void PrintNotes(const Context& context, const std::vector<std::string>& notes) {
  for (const std::string& note : notes) context.remarks << "note: " << note << '\n';
}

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

// How many whole rows of a table go in about `bytes`, and in one of this server's messages.
int64_t RowsInBatch(const TableSpec& table, const ServerInfo& server, int64_t bytes);

// Says how many lines --skip-blank-keys passed over, if any.
void NoteBlankKeys(const Context& context, const formats::RecordReader& reader);

// For keys of more than 15 digits: says so if they went to a CSV file as numbers.
void NoteLongKeys(const Context& context);

absl::Status RunInfo(const Context& context);
absl::Status RunDescribe(const Context& context);
// table create and grid create.
absl::Status RunCreate(const Context& context);
absl::Status RunSnapshot(const Context& context);
absl::Status RunBackup(const Context& context);
absl::Status RunRestore(const Context& context);
// It needs no server.
absl::Status RunCheck(const Invocation& invocation, Printer& printer, std::ostream& remarks);

absl::Status RunInsert(const Context& context);
absl::Status RunFind(const Context& context);
absl::Status RunErase(const Context& context);
absl::Status RunExport(const Context& context);
absl::Status RunImport(const Context& context);
// stats, reserve, shrink and set-index.
absl::Status RunUpkeep(const Context& context);

absl::Status RunGridInsert(const Context& context);
// find and nearest.
absl::Status RunGridFind(const Context& context);
absl::Status RunGridErase(const Context& context);
absl::Status RunGridExport(const Context& context);
absl::Status RunVoxelize(const Context& context);

}  // namespace hashery::cli
