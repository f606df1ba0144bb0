#include <algorithm>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/conflicts.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/output.h"
#include "client/formats/records.h"
#include "client/formats/text/csv_writer.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

struct Input {
  TableHandle table;
  formats::Records records;
};

// The whole file goes in one request, so a fault anywhere in it changes nothing.
absl::StatusOr<Input> ReadInput(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, context.client.Info());
  // A write takes several calls. A find is one, which may as well follow a rename.
  const OpenOptions open{.pin = invocation.command != Command::kTableFind};
  HASHERY_ASSIGN_OR_RETURN(TableHandle table, context.client.OpenTable(invocation.name, open));
  formats::RecordOptions options = invocation.records;
  options.keys_only = invocation.command != Command::kTableInsert;
  options.keep_strings = invocation.command != Command::kTableErase && invocation.output.empty();
  HASHERY_ASSIGN_OR_RETURN(
      auto reader,
      invocation.files.empty()
          ? formats::RecordReader::OfKeys(invocation.keys, table.spec(), options)
          : formats::RecordReader::Open(invocation.files.front(), table.spec(), options));
  PrintNotes(context, reader.notes());
  Progress progress(context.remarks);
  const auto show = [&](int64_t count) { return progress.Show("reading", count, 0, "records"); };
  HASHERY_ASSIGN_OR_RETURN(formats::Records records,
                           reader.ReadAll(server.max_message_bytes, show));
  // Once more, for a signal that came during the last batch.
  HASHERY_RETURN_IF_ERROR(show(records.size()));
  progress.Erase();
  NoteBlankKeys(context, reader);
  return Input{std::move(table), std::move(records)};
}

absl::StatusOr<KeyCounts> CountChanges(const TableHandle& table, const SharedTensor& changed) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, table.Size());
  return KeyCounts{.name = table.name(),
                   .keys = changed.length(),
                   .hits = std::ranges::count(changed.values<bool>(), true),
                   .size = size};
}

absl::Status WriteFound(const std::string& path, const Input& input, const FindReply& reply,
                        const Tensor& found, bool hex) {
  // A CSV line is one record; an array holds them all, and is named as in the clients.
  const bool plural = formats::Extension(path) == ".npz";
  const char* key_name = input.table.spec().string_keys ? "key_hash" : "key";
  std::vector<ColumnView> arrays = {{plural ? "keys" : key_name, input.records.keys.view()},
                                    {plural ? "rows" : "row", reply.rows.view()},
                                    {"found", found.view()}};
  for (ColumnView& array : arrays) {
    while (reply.column(array.name) != nullptr) array.name = absl::StrCat("_", array.name);
  }
  for (const auto& [name, values] : reply.columns) arrays.push_back({name, values.view()});
  return formats::WriteArrays(path, arrays, {.hex = hex});
}

absl::StatusOr<TableStats> Upkeep(const TableHandle& table, const Invocation& invocation) {
  if (invocation.command == Command::kTableReserve) return table.Reserve(invocation.table.capacity);
  if (invocation.command == Command::kTableShrink) return table.Shrink();
  if (invocation.command == Command::kTableSetIndex) return table.SetIndex(invocation.table.index);
  return table.Stats();
}

}  // namespace

int64_t RowsInBatch(const TableSpec& table, const ServerInfo& server, int64_t bytes) {
  constexpr int64_t kFramingBytes = 128;  // More than a tensor's dtype, shape and tags take.
  int64_t room = server.max_message_bytes - kMaxNameLength - 2 * kFramingBytes;
  int64_t row_bytes = table.key.bytes() + static_cast<int64_t>(sizeof(int64_t));
  for (const ColumnSpec& column : table.columns) {
    room -= std::ssize(column.name) + kFramingBytes;
    row_bytes += column.type.bytes();
  }
  return std::max<int64_t>(std::min(bytes, room) / row_bytes, 1);
}

void NoteBlankKeys(const Context& context, const formats::RecordReader& reader) {
  if (reader.blank_keys() == 0) return;
  context.remarks << "note: skipped " << Counted(reader.blank_keys(), "line") << " with no key\n";
}

void NoteLongKeys(const Context& context) {
  const Invocation& invocation = context.invocation;
  if (invocation.records.hex || formats::Extension(invocation.output) != ".csv") return;
  context.remarks << "note: a spreadsheet would round the keys of more than 15 digits; --hex "
                     "writes them as text\n";
}

absl::Status RunUpkeep(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, context.client.OpenTable(invocation.name));
  HASHERY_ASSIGN_OR_RETURN(const TableStats stats, Upkeep(table, invocation));
  context.printer.Stats(table.name(), stats, invocation.command == Command::kTableStats);
  return absl::OkStatus();
}

absl::Status RunInsert(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(context));
  FileConflicts repeats(context.invocation);
  const TableConflicts conflicts(context.invocation, input.table);
  HASHERY_RETURN_IF_ERROR(repeats.Add(input.records));
  HASHERY_RETURN_IF_ERROR(repeats.Finish());
  HASHERY_RETURN_IF_ERROR(conflicts.Check(input.records));
  HASHERY_ASSIGN_OR_RETURN(const InsertReply reply, input.table.Insert(input.records.keys.view(),
                                                                       input.records.column_views(),
                                                                       context.invocation.insert));
  HASHERY_RETURN_IF_ERROR(
      WithLoadSoFar(conflicts.CheckKept(input.records, reply), "the new keys went in"));
  HASHERY_ASSIGN_OR_RETURN(KeyCounts counts, CountChanges(input.table, reply.inserted));
  if (context.invocation.insert.on_missing == OnMissing::kSkip) {
    counts.skipped = std::ranges::count(reply.rows.values<int64_t>(), -1);
  }
  context.printer.Inserted(counts);
  return absl::OkStatus();
}

absl::Status RunFind(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(context));
  const Tensor& keys = input.records.keys;
  HASHERY_ASSIGN_OR_RETURN(const FindReply reply, input.table.Find(keys.view()));
  Tensor found{{DType::kBool, {keys.length()}}};
  for (int64_t i = 0; i < keys.length(); ++i) found.data += reply.found(i) ? '\1' : '\0';
  const KeyCounts counts{.name = input.table.name(),
                         .keys = keys.length(),
                         .hits = std::ranges::count(found.data, '\1')};

  const std::string& output = context.invocation.output;
  const bool hex = context.invocation.records.hex || input.table.spec().string_keys;
  if (output.empty()) {
    context.printer.Found(counts, input.records, reply, hex);
    return absl::OkStatus();
  }
  HASHERY_RETURN_IF_ERROR(WriteFound(output, input, reply, found, hex));
  if (formats::HasLongIntegers(keys.view())) NoteLongKeys(context);
  if (output != "-") context.printer.FoundAndWrote(counts, output);
  return absl::OkStatus();
}

absl::Status RunErase(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(context));
  HASHERY_ASSIGN_OR_RETURN(const EraseReply reply, input.table.Erase(input.records.keys.view()));
  HASHERY_ASSIGN_OR_RETURN(const KeyCounts counts, CountChanges(input.table, reply.erased));
  context.printer.Erased(counts);
  return absl::OkStatus();
}

}  // namespace hashery::cli
