#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "client/cli/commands/commands.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/table_writer.h"
#include "client/formats/text/csv_writer.h"
#include "engine/core/internal/training.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

constexpr int64_t kPageBytes = int64_t{2} << 20;

struct BegunScan {
  SessionInfo session;
  TableSpec exported;
  ScanReader reader;
  std::optional<RowsReply> page;
};

// A scan stays with its table from its first page on. Until then, a rename can come between the
// description and the rows.
absl::StatusOr<BegunScan> BeginScan(const Client& client, const std::string& name,
                                    bool with_state) {
  constexpr int kMostTries = 16;
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  for (int tries = 1;; ++tries) {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(name, {.pin = true}));
    const TableSpec& exported = with_state ? table.description().table : table.spec();
    std::vector<std::string> columns(exported.columns.size());
    std::ranges::transform(exported.columns, columns.begin(), &ColumnSpec::name);
    absl::StatusOr<ScanReader> reader = table.Scan(
        {.columns = std::move(columns), .page_rows = RowsInBatch(exported, server, kPageBytes)});
    absl::StatusOr<std::optional<RowsReply>> page = reader.ok() ? reader->Next() : reader.status();
    if (page.ok())
      return BegunScan{table.description(), exported, *std::move(reader), *std::move(page)};
    if (!absl::IsAborted(page.status()) || tries == kMostTries) return page.status();
  }
}

absl::Status CheckExport(const Invocation& invocation) {
  return CheckRecordOutput(invocation, {".safetensors", ".csv", ".npz"});
}

absl::Status RunExport(const Invocation& invocation, const Client& client) {
  // CSV has no definition, which says what is state and how many steps it is of.
  const bool is_csv = invocation.output == "-" || formats::Extension(invocation.output) == ".csv";
  HASHERY_ASSIGN_OR_RETURN(BegunScan scan,
                           BeginScan(client, invocation.name, !invocation.no_state && !is_csv));
  auto& [session, exported, reader, page] = scan;
  Progress progress;
  HASHERY_ASSIGN_OR_RETURN(const auto writer,
                           formats::TableWriter::Create(
                               invocation.output, {exported, session.end_row, client.shard_count()},
                               {.hex = invocation.records.hex}));
  int64_t keys = 0;
  bool has_long_keys = false;
  while (page) {
    HASHERY_RETURN_IF_ERROR(progress.Show("exporting", keys, session.size, "keys"));
    if (invocation.output == "-") progress.Erase();
    HASHERY_RETURN_IF_ERROR(writer->Append(page->view()));
    keys += page->rows.length();
    has_long_keys = has_long_keys || formats::HasLongIntegers(page->keys.view());
    HASHERY_ASSIGN_OR_RETURN(page, reader.Next());
  }
  HASHERY_RETURN_IF_ERROR(writer->Finish(progress.OfBytes("writing")));
  progress.Erase();
  if (has_long_keys) NoteLongKeys(invocation);
  if (is_csv && !invocation.no_state && HasOptimizerState(session.table)) {
    std::cerr << "note: CSV holds no optimizer state; to resume training, export to .safetensors\n";
  }
  return Print(invocation,
               {{"name", invocation.name}, {"keys", keys}, {"output", invocation.output}},
               absl::StrCat("exported ", Counted(keys, "key"), " of ", invocation.name, " to ",
                            formats::DisplayName(invocation.output)));
}

}  // namespace

CommandSpec TableExportCommand(Invocation& target) {
  return {"export",
          RunExport,
          "Write a table's keys, rows and values to a file",
          "hashery table export users -o users.safetensors\n"
          "  hashery table export ids -o ids.csv --hex",
          {NameFlag(target),
           OutputFlag(target, "A .safetensors, .npz or .csv file; - is CSV on stdout",
                      Occurs::kRequired),
           Switch("--hex", "Write the keys in CSV as hex, which a spreadsheet keeps as text",
                  target.records.hex),
           Switch("--no-state", "Leave out optimizer state, which only further training needs",
                  target.no_state)},
          CheckExport};
}

}  // namespace hashery::cli
