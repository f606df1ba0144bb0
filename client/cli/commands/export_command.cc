#include "client/cli/commands/commands.h"
#include "client/cli/printing/progress.h"
#include "client/formats/table_writer.h"
#include "client/formats/text/csv_writer.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

constexpr int64_t kPageBytes = int64_t{2} << 20;

struct BegunScan {
  SessionInfo session;
  ScanReader reader;
  std::optional<RowsReply> page;
};

// A scan stays with its table from its first page on. Until then, a rename can come between the
// description and the rows.
absl::StatusOr<BegunScan> BeginScan(const Client& client, const std::string& name) {
  constexpr int kMostTries = 16;
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  for (int tries = 1;; ++tries) {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(name, {.pin = true}));
    absl::StatusOr<ScanReader> reader =
        table.Scan({.page_rows = RowsInBatch(table.spec(), server, kPageBytes)});
    absl::StatusOr<std::optional<RowsReply>> page = reader.ok() ? reader->Next() : reader.status();
    if (page.ok()) return BegunScan{table.description(), *std::move(reader), *std::move(page)};
    if (!absl::IsAborted(page.status()) || tries == kMostTries) return page.status();
  }
}

// Returns the number of keys written.
absl::StatusOr<int64_t> Export(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(BegunScan scan, BeginScan(context.client, invocation.name));
  auto& [session, reader, page] = scan;
  Progress progress(context.remarks);
  HASHERY_ASSIGN_OR_RETURN(
      const auto writer,
      formats::TableWriter::Create(invocation.output,
                                   {session.table, session.end_row, context.client.shard_count()},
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
  if (has_long_keys) NoteLongKeys(context);
  return keys;
}

}  // namespace

absl::Status RunExport(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t keys, Export(context));
  const Invocation& invocation = context.invocation;
  if (invocation.output != "-") context.printer.Exported(invocation.name, keys, invocation.output);
  return absl::OkStatus();
}

}  // namespace hashery::cli
