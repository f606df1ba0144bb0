#include "client/cli/flags/command_spec.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/limits.h"

namespace hashery::cli {
namespace {

CommandSpec Create(Invocation& target) {
  TableSpec& spec = target.table;
  return {
      Command::kTableCreate,
      "create",
      "Create a table",
      "hashery table create users --key int64 --column embedding:float32x64\n"
      "  hashery table create blocks --key int32x3 --column hits:int64 --memory-limit 2GiB\n"
      "  hashery table create cache --column v:float16x128=normal:0,0.01 \\\n"
      "      --max-rows 1000000 --when-full evict --ttl 12h --durability none",
      {NewNameFlag(target),
       {"--key",
        "TYPE",
        "An integer, a vector, bytes or text: int64 (default), int32x3, uint8x16, string",
        {[&spec](const auto& text) { return formats::ParseKey(text, spec); }}},
       {"--column", "NAME:TYPE[=DEFAULT]",
        "A column, such as score:float32; may be repeated. The default is a number,\n"
        "uniform:LOW,HIGH[,SEED] or normal:MEAN,STDDEV[,SEED]",
        Appended(spec.columns, formats::ParseColumn), Occurs::kRepeated},
       {"--like", "TABLE", "Take this table's key, columns, defaults and any option not given here",
        SessionName(target.like)},
       IndexFlag(spec.index),
       {"--capacity", "N", "Rows to make room for now; the table grows by itself",
        Count(spec.capacity, 0, kMaxRows * kMaxShards)},
       {"--max-rows", "N", "The most keys that the table may hold",
        Count(spec.max_rows, 1, kMaxRows * kMaxShards)},
       {"--when-full", "RULE", "At --max-rows: refuse (default), or evict the least recently used",
        Word(spec.when_full, ParseWhenFull, WhenFull::kEvict)},
       MemoryLimitFlag(spec.memory_limit_bytes),
       {"--ttl", "TIME", "Erase a key this long after its last insert: 90s, 15m, 12h, 7d",
        Parsed(spec.ttl_seconds, ParseTimeToLive)},
       Switch("--no-reuse-rows", "Never give an erased key's row to another", spec.reuse_rows,
              false),
       DurabilityFlag(target),
       Switch("--exist-ok",
              "Succeed if the table exists with this key, these columns and these options",
              target.create.exist_ok)}};
}

// The flags of a command that reads a file of records, and then `others`.
std::vector<Flag> WithRecords(Invocation& target, const std::vector<Flag>& others,
                              Occurs file = Occurs::kRequired) {
  formats::RecordOptions& records = target.records;
  std::vector<Flag> flags = {
      NameFlag(target),
      FileFlag(target, "CSV, .npy, .npz, .safetensors, or raw keys (.bin, .u64, ...); - is stdin",
               file),
      {"--key-column", "NAME",
       "The column or array with the keys; x,y,z for a vector (default: key or id)",
       Text(records.key_column)},
      Switch("--no-header", "The first line of text is a record", records.no_header),
      Switch("--hex", "Keys in text are hex, such as 68fd1e64", records.hex),
      Switch("--skip-blank-keys", "Pass over lines of text whose key is empty",
             records.skip_blank_keys)};
  flags.insert(flags.end(), others.begin(), others.end());
  return flags;
}

// The same, for a command whose keys may be arguments instead.
std::vector<Flag> WithRecordsOrKeys(Invocation& target, std::vector<Flag> others = {}) {
  others.insert(others.begin(), {"--key", "KEY", "A key, in place of a file; may be repeated",
                                 Appended(target.keys, ParseText), Occurs::kRepeated});
  return WithRecords(target, others, Occurs::kOptional);
}

}  // namespace

CommandSpec TableCommands(Invocation& target) {
  const Flag name = NameFlag(target);
  const Flag on_conflict = {
      "--on-conflict", "RULE",
      "For a key that is present: keep, replace, add, min or max. Left out, other\n"
      "values for such a key are refused",
      Word(target.insert.on_conflict, ParseOnConflict, OnConflict::kMax)};
  const Flag on_missing = {"--on-missing", "RULE",
                           "For a key that is absent: insert (default) or skip",
                           Word(target.insert.on_missing, ParseOnMissing, OnMissing::kSkip)};
  const Flag ignore_extra =
      Switch("--ignore-extra-fields",
             "Pass over fields that match no column, even if a column gets no values",
             target.records.ignore_extra_fields);
  const Flag renumber = Switch(
      "--renumber", "Leave the file's rows out, and insert its keys in order", target.renumber);
  Flag durability = DurabilityFlag(target);
  durability.help =
      "For a missing table: sync, async, snapshot or none (default: the file's, or sync)";

  std::vector<CommandSpec> verbs = {
      Create(target),
      {Command::kTableInsert, "insert", "Insert a file's keys and values, all or none",
       "hashery table insert users users.npz\n"
       "  hashery table insert users clicks.csv --key-column user_id --on-conflict replace",
       WithRecordsOrKeys(target, {on_conflict, on_missing, ignore_extra})},
      {Command::kTableFind, "find", "Look up a file's keys",
       "echo 42 | hashery table find users -\n"
       "  hashery table find words --key apple --key pear\n"
       "  hashery table find users ids.npy -o found.npz",
       WithRecordsOrKeys(target,
                         {OutputFlag(target, "Write to a .csv or .npz file; - is CSV on stdout")})},
      {Command::kTableErase, "erase", "Erase a file's keys, all or none",
       "hashery table erase users closed.csv --key-column user_id", WithRecordsOrKeys(target)},
      {Command::kTableExport,
       "export",
       "Write a table's keys, rows and values to a file",
       "hashery table export users -o users.safetensors\n"
       "  hashery table export ids -o ids.csv --hex",
       {name,
        OutputFlag(target, "A .safetensors, .npz or .csv file; - is CSV on stdout",
                   Occurs::kRequired),
        Switch("--hex", "Write the keys in CSV as hex, which a spreadsheet keeps as text",
               target.records.hex)}},
      {Command::kTableImport, "import",
       "Load a file of any size; an empty or missing table keeps the file's rows",
       "hashery table import users users.safetensors\n"
       "  hashery table import ids clicks.csv --key-column C1 --hex --skip-blank-keys",
       WithRecords(target, {on_conflict, ignore_extra, renumber, durability})},
      {Command::kTableStats,
       "stats",
       "Show a table's load, memory and probe lengths",
       "hashery table stats users",
       {name}},
      {Command::kTableReserve,
       "reserve",
       "Make room ahead of time",
       "hashery table reserve users 1000000",
       {name,
        {"CAPACITY", "", "The keys to have room for, those present included",
         Count(target.table.capacity, 0, kMaxRows * kMaxShards), Occurs::kRequired}}},
      {Command::kTableShrink,
       "shrink",
       "Give back spare memory; keys keep their rows",
       "hashery table shrink users",
       {name}},
      {Command::kTableSetIndex,
       "set-index",
       "Change a table's index; keys keep their rows",
       "hashery table set-index users cuckoo",
       {name,
        {"KIND", "", "linear, cuckoo or slab",
         Word(target.table.index, ParseIndexKind, IndexKind::kSlab), Occurs::kRequired}}},
  };
  return {
      .word = "table",
      .help = "Create, fill, read, export and tune tables",
      .examples = "hashery table create ids --key uint64\n  hashery table insert ids clicks.u64",
      .subcommands = std::move(verbs)};
}

}  // namespace hashery::cli
