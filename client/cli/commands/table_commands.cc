// The table of `hashery table`, and its shorter commands.

#include <algorithm>

#include "absl/strings/escaping.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/conflicts.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/session_reports.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/output.h"
#include "client/formats/records.h"
#include "client/formats/text/csv_writer.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

enum class Purpose : uint8_t { kInsert, kFind, kErase };

struct Input {
  TableHandle table;
  formats::Records records;
};

// The whole file goes in one request, so a fault anywhere in it changes nothing.
absl::StatusOr<Input> ReadInput(const Invocation& invocation, const Client& client,
                                Purpose purpose) {
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  // A write makes several calls, which must all reach one table. A find makes only one.
  const OpenOptions open{.pin = purpose != Purpose::kFind};
  HASHERY_ASSIGN_OR_RETURN(TableHandle table, client.OpenTable(invocation.name, open));
  formats::RecordOptions options = invocation.records;
  options.keys_only = purpose != Purpose::kInsert;
  options.keep_strings = purpose != Purpose::kErase && invocation.output.empty();
  HASHERY_ASSIGN_OR_RETURN(
      auto reader,
      invocation.files.empty()
          ? formats::RecordReader::OfKeys(invocation.keys, table.spec(), options)
          : formats::RecordReader::Open(invocation.files.front(), table.spec(), options));
  PrintNotes(reader.notes());
  Progress progress;
  const auto show = [&](int64_t count) { return progress.Show("reading", count, 0, "records"); };
  HASHERY_ASSIGN_OR_RETURN(formats::Records records,
                           reader.ReadAll(server.max_message_bytes, show));
  // Once more, for a signal that came during the last batch.
  HASHERY_RETURN_IF_ERROR(show(records.size()));
  progress.Erase();
  NoteBlankKeys(reader);
  return Input{std::move(table), std::move(records)};
}

// Prints what an insert or an erase did. `changed` has a flag for each key of the file.
absl::Status PrintChanges(const Invocation& invocation, const TableHandle& table, const char* verb,
                          const SharedTensor& changed, std::optional<int64_t> skipped = {}) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, table.Size());
  const int64_t keys = changed.length();
  const int64_t hits = std::ranges::count(changed.values<bool>(), true);
  Json json = {{"name", table.name()}, {"keys", keys}, {verb, hits}, {"size", size}};
  std::string text = absl::StrCat(verb, " ", Grouped(hits), " of ", Counted(keys, "key"));
  if (skipped) json["skipped"] = *skipped;
  if (skipped && invocation.insert.on_missing == OnMissing::kSkip) {
    text = absl::StrCat("matched ", Grouped(keys - *skipped), " of ", Counted(keys, "key"),
                        " and skipped ", Grouped(*skipped));
  } else if (skipped.value_or(0) > 0) {
    absl::StrAppend(&text, " and skipped ", Grouped(skipped.value_or(0)),
                    " not yet admitted, which --on-missing admit would insert");
  }
  return Print(invocation, json, absl::StrCat(text, "; ", table.name(), " holds ", Grouped(size)));
}

// Written as it goes: a JSON tree of millions of records would take many times their memory.
void PrintFoundAsJson(const Input& input, const FindReply& reply, int64_t hits, bool hex) {
  const formats::Records& asked = input.records;
  std::vector<std::string> names;
  names.reserve(reply.columns.size());
  for (const NamedTensor& column : reply.columns) names.push_back(Dump(column.name));
  std::cout << R"({"name":)" << Dump(input.table.name()) << R"(,"keys":)" << asked.size()
            << R"(,"found":)" << hits << R"(,"records":[)";
  for (int64_t i = 0; i < asked.size() && std::cout; ++i) {
    const auto text = [i](const SharedTensor& values) {
      return ValueText(values.view(), i, NonFinite::kNull);
    };
    std::cout << (i == 0 ? "\n" : ",\n") << R"({"key":)"
              << (asked.strings.empty() ? KeyText(asked.keys.view(), i, hex, "\"")
                                        : Dump(asked.strings[i]))
              << R"(,"row":)" << text(reply.rows) << R"(,"found":)"
              << (reply.found(i) ? "true" : "false") << R"(,"columns":{)";
    for (size_t column = 0; column < names.size(); ++column) {
      std::cout << (column == 0 ? "" : ",") << names[column] << ':'
                << text(reply.columns[column].values);
    }
    std::cout << "}}";
  }
  std::cout << "]}\n";
}

void PrintFoundAsText(const formats::Records& asked, const FindReply& reply, bool hex) {
  Cells header = {"key", "row", "found"};
  for (const NamedTensor& column : reply.columns) header.push_back(column.name);
  WriteAligned(std::cout, asked.size() + 1, [&](int64_t line) {
    if (line == 0) return header;
    const auto text = [&](const SharedTensor& values) {
      return ValueText(values.view(), line - 1, NonFinite::kSpelled);
    };
    // A string could hold a terminal's control codes.
    const std::string key =
        asked.strings.empty()
            ? KeyText(asked.keys.view(), line - 1, hex)
            : absl::StrCat("\"", absl::Utf8SafeCHexEscape(asked.strings[line - 1]), "\"");
    Cells cells = {key, text(reply.rows), reply.found(line - 1) ? "true" : "false"};
    for (const NamedTensor& column : reply.columns) cells.push_back(text(column.values));
    return cells;
  });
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

absl::Status CheckKeysGiven(const Invocation& invocation) {
  if (invocation.files.empty() != invocation.keys.empty()) return CheckRecordOutput(invocation);
  return InvalidArgument("give either a FILE of keys or --key");
}

absl::Status RunInsert(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(invocation, client, Purpose::kInsert));
  FileConflicts repeats(invocation);
  const TableConflicts conflicts(invocation, input.table);
  HASHERY_RETURN_IF_ERROR(repeats.Add(input.records));
  HASHERY_RETURN_IF_ERROR(repeats.Finish());
  HASHERY_RETURN_IF_ERROR(conflicts.Check(input.records));
  HASHERY_ASSIGN_OR_RETURN(const InsertReply reply,
                           input.table.Insert(input.records.keys.view(),
                                              input.records.column_views(), invocation.insert));
  HASHERY_RETURN_IF_ERROR(
      WithLoadSoFar(conflicts.CheckKept(input.records, reply), "the new keys went in"));
  std::optional<int64_t> skipped;
  if (invocation.insert.on_missing == OnMissing::kSkip || input.table.spec().admit_after > 1) {
    skipped = std::ranges::count(reply.rows.values<int64_t>(), -1);
  }
  return PrintChanges(invocation, input.table, "inserted", reply.inserted, skipped);
}

absl::Status RunFind(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(invocation, client, Purpose::kFind));
  const Tensor& keys = input.records.keys;
  HASHERY_ASSIGN_OR_RETURN(const FindReply reply, input.table.Find(keys.view()));
  const Tensor found = FoundFlags(reply.rows);
  const int64_t hits = std::ranges::count(found.data, '\1');

  const std::string& output = invocation.output;
  const bool hex = invocation.records.hex || input.table.spec().string_keys;
  if (output.empty()) {
    invocation.json ? PrintFoundAsJson(input, reply, hits, hex)
                    : PrintFoundAsText(input.records, reply, hex);
    return absl::OkStatus();
  }
  HASHERY_RETURN_IF_ERROR(WriteFound(output, input, reply, found, hex));
  if (formats::HasLongIntegers(keys.view())) NoteLongKeys(invocation);
  return Print(
      invocation,
      {{"name", invocation.name}, {"keys", keys.length()}, {"found", hits}, {"output", output}},
      absl::StrCat("found ", Grouped(hits), " of ", Counted(keys.length(), "key"), "; wrote ",
                   formats::DisplayName(output)));
}

absl::Status RunErase(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(invocation, client, Purpose::kErase));
  HASHERY_ASSIGN_OR_RETURN(const EraseReply reply, input.table.Erase(input.records.keys.view()));
  return PrintChanges(invocation, input.table, "erased", reply.erased);
}

absl::Status RunStats(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_ASSIGN_OR_RETURN(const TableStats stats, table.Stats());
  return PrintStats(invocation, stats, /*with_probe_lengths=*/true);
}

absl::Status RunReserve(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_ASSIGN_OR_RETURN(const TableStats stats, table.Reserve(invocation.table.capacity));
  return PrintStats(invocation, stats);
}

absl::Status RunShrink(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_ASSIGN_OR_RETURN(const TableStats stats, table.Shrink());
  return PrintStats(invocation, stats);
}

absl::Status RunSetIndex(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_ASSIGN_OR_RETURN(const TableStats stats, table.SetIndex(invocation.table.index));
  return PrintStats(invocation, stats);
}

absl::Status RunAddColumn(const Invocation& invocation, const Client& client) {
  ColumnSpec column = invocation.column;
  if (invocation.on_host) column.placement = Placement::kHost;
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_RETURN_IF_ERROR(table.AddColumn(column));
  return Print(invocation, ToJson(table.description()),
               absl::StrCat("added the column ", column.name, " to ", table.name()));
}

absl::Status RunDropColumn(const Invocation& invocation, const Client& client) {
  const std::string& column = invocation.column.name;
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_RETURN_IF_ERROR(table.DropColumn(column));
  return Print(invocation, ToJson(table.description()),
               absl::StrCat("dropped the column ", column, " from ", table.name()));
}

absl::Status RunMoveColumn(const Invocation& invocation, const Client& client) {
  const ColumnSpec& column = invocation.column;
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_RETURN_IF_ERROR(table.MoveColumn(column.name, column.placement, invocation.leave_state));
  return Print(invocation, ToJson(table.description()),
               absl::StrCat("the column ", column.name, " of ", table.name(), " is in ",
                            Name(column.placement), " memory"));
}

absl::Status RunFreeze(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_RETURN_IF_ERROR(table.Freeze());
  return Print(invocation, ToJson(table.description()), absl::StrCat("froze ", table.name()));
}

absl::Status RunThaw(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(invocation.name));
  HASHERY_RETURN_IF_ERROR(table.Thaw());
  return Print(invocation, ToJson(table.description()), absl::StrCat("thawed ", table.name()));
}

// WithRecords, for a command whose keys may be arguments instead.
std::vector<Flag> WithRecordsOrKeys(Invocation& target, std::vector<Flag> others = {}) {
  others.insert(others.begin(), {"--key", "KEY", "A key, in place of a file; may be repeated",
                                 Appended(target.keys, ParseText), Occurs::kRepeated});
  return WithRecords(target, others, Occurs::kOptional);
}

}  // namespace

CommandSpec TableCommands(Invocation& target) {
  const Flag name = NameFlag(target);
  const Flag on_missing = {"--on-missing", "RULE",
                           "For a key that is absent: insert (default), skip, or admit, which\n"
                           "inserts it at once whatever the table's --admit-after",
                           Word(target.insert.on_missing, ParseOnMissing, OnMissing::kAdmit)};
  std::vector<CommandSpec> commands = {
      TableCreateCommand(target),
      {"insert", RunInsert, "Insert a file's keys and values, all or none",
       "hashery table insert users users.npz\n"
       "  hashery table insert users clicks.csv --key-column user_id --on-conflict replace",
       WithRecordsOrKeys(target,
                         {OnConflictFlag(target), on_missing, IgnoreExtraFieldsFlag(target)}),
       CheckKeysGiven},
      {"find", RunFind, "Look up a file's keys",
       "echo 42 | hashery table find users -\n"
       "  hashery table find words --key apple --key pear\n"
       "  hashery table find users ids.npy -o found.npz",
       WithRecordsOrKeys(target,
                         {OutputFlag(target, "Write to a .csv or .npz file; - is CSV on stdout")}),
       CheckKeysGiven},
      {"erase", RunErase, "Erase a file's keys, all or none",
       "hashery table erase users closed.csv --key-column user_id", WithRecordsOrKeys(target),
       CheckKeysGiven},
      TableExportCommand(target),
      TableImportCommand(target),
      TableChangesCommand(target),
      {"stats",
       RunStats,
       "Show a table's load, memory and probe lengths",
       "hashery table stats users",
       {name}},
      {"reserve",
       RunReserve,
       "Raise a table's capacity ahead of time",
       "hashery table reserve users 1000000",
       {name,
        {"CAPACITY", "", "The number of keys to allow for, those present included",
         Count(target.table.capacity, 0, kMaxRows * kMaxShards), Occurs::kRequired}}},
      {"shrink",
       RunShrink,
       "Give back spare memory; keys keep their rows",
       "hashery table shrink users",
       {name}},
      {"set-index",
       RunSetIndex,
       "Change a table's index; keys keep their rows",
       "hashery table set-index users cuckoo",
       {name,
        {"KIND", "", "linear, cuckoo or slab",
         Word(target.table.index, ParseIndexKind, IndexKind::kSlab), Occurs::kRequired}}},
      {"add-column",
       RunAddColumn,
       "Add a column, in which every row holds the default",
       "hashery table add-column users clicks:int64\n"
       "  hashery table add-column users taste:float32x16=normal:0,0.01",
       {name,
        {"COLUMN", "", "NAME:TYPE[=DEFAULT], as for --column of table create",
         Parsed(target.column, formats::ParseColumn), Occurs::kRequired},
        Switch("--on-host", "Keep it in the host's memory", target.on_host)}},
      {"drop-column",
       RunDropColumn,
       "Remove a column and its values",
       "hashery table drop-column users clicks",
       {name, {"COLUMN", "", "The column's name", Text(target.column.name), Occurs::kRequired}}},
      {"move-column",
       RunMoveColumn,
       "Move a column to the host's memory or to the device's",
       "hashery table move-column users embedding host",
       {name,
        {"COLUMN", "", "The column's name", Text(target.column.name), Occurs::kRequired},
        {"PLACE", "", "device or host",
         Word(target.column.placement, ParsePlacement, Placement::kHost), Occurs::kRequired},
        Switch("--leave-state", "Leave its optimizer's state where it is", target.leave_state)}},
      {"freeze",
       RunFreeze,
       "Refuse writes and stop expiry, so that processes can map the table",
       "hashery table freeze users",
       {name}},
      {"thaw", RunThaw, "Take writes again", "hashery table thaw users", {name}},
  };
  return Group("table", SessionKind::kTable, "Create, fill, read, export and tune tables",
               "hashery table create ids --key uint64\n  hashery table insert ids clicks.u64",
               std::move(commands));
}

int64_t RowsInBatch(const TableSpec& table, const ServerInfo& server, int64_t bytes) {
  constexpr int64_t kFramingBytes = 128;  // More than a tensor's dtype, shape and tags take.
  int64_t space = server.max_message_bytes - kMaxNameLength - 2 * kFramingBytes;
  int64_t row_bytes = table.key.bytes() + static_cast<int64_t>(sizeof(int64_t));
  for (const ColumnSpec& column : table.columns) {
    space -= std::ssize(column.name) + kFramingBytes;
    row_bytes += column.type.bytes();
  }
  return std::max<int64_t>(std::min(bytes, space) / row_bytes, 1);
}

void NoteBlankKeys(const formats::RecordReader& reader) {
  if (reader.blank_keys() == 0) return;
  std::cerr << "note: skipped " << Counted(reader.blank_keys(), "line") << " with no key\n";
}

void NoteLongKeys(const Invocation& invocation) {
  if (invocation.records.hex || formats::Extension(invocation.output) != ".csv") return;
  std::cerr << "note: a spreadsheet would round the keys of more than 15 digits; --hex "
               "writes them as text\n";
}

}  // namespace hashery::cli
