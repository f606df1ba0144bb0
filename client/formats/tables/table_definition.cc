#include "client/formats/tables/table_definition.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/formats/tables/shard_shares.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr const char* kVersion = "1";

std::vector<absl::string_view> WordsOf(const std::string& entry) {
  return absl::StrSplit(entry, ' ', absl::SkipEmpty());
}

absl::Status ParseColumns(Metadata& entries, TableSpec& spec) {
  for (const absl::string_view column : WordsOf(entries["hashery.columns"])) {
    HASHERY_ASSIGN_OR_RETURN(spec.columns.emplace_back(), ParseColumn(column));
  }
  for (const absl::string_view column : WordsOf(entries["hashery.state"])) {
    HASHERY_ASSIGN_OR_RETURN(spec.columns.emplace_back(),
                             WithContext(ParseColumn(column), "state"));
    spec.columns.back().is_state = true;
  }
  for (const absl::string_view name : WordsOf(entries["hashery.added"])) {
    HASHERY_ASSIGN_OR_RETURN(const int column, WithContext(spec.FindColumn(name), "added"));
    spec.columns[column].is_added = true;
  }
  for (const absl::string_view name : WordsOf(entries["hashery.host"])) {
    HASHERY_ASSIGN_OR_RETURN(const int column, WithContext(spec.FindColumn(name), "host"));
    spec.columns[column].placement = Placement::kHost;
  }
  for (const absl::string_view word : WordsOf(entries["hashery.steps"])) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(word, absl::MaxSplits('=', 1));
    HASHERY_ASSIGN_OR_RETURN(const int column, WithContext(spec.FindColumn(parts.first), "steps"));
    int64_t& steps = spec.columns[column].steps;
    if (!absl::SimpleAtoi(parts.second, &steps) || steps < 0) {
      return InvalidArgument("steps: got ", Quoted(word), ", expected COLUMN=COUNT");
    }
  }
  return absl::OkStatus();
}

// Only hashery.columns is there if it is empty.
Metadata ColumnEntries(const TableSpec& spec) {
  Metadata entries = {{"hashery.columns", ""}};
  const auto add = [&](const char* name, const std::string& word) {
    std::string& entry = entries[name];
    absl::StrAppend(&entry, entry.empty() ? "" : " ", word);
  };
  for (const ColumnSpec& column : spec.columns) {
    add(column.is_state ? "hashery.state" : "hashery.columns", FormatColumn(column));
    if (column.is_added) add("hashery.added", column.name);
    if (column.placement == Placement::kHost) add("hashery.host", column.name);
    if (column.steps > 0) add("hashery.steps", absl::StrCat(column.name, "=", column.steps));
  }
  return entries;
}

absl::StatusOr<TableDefinition> Parse(Metadata entries) {
  TableDefinition definition;
  TableSpec& spec = definition.spec;
  HASHERY_RETURN_IF_ERROR(WithContext(ParseKey(entries["hashery.key"], spec), "key"));
  HASHERY_RETURN_IF_ERROR(ParseColumns(entries, spec));
  HASHERY_ASSIGN_OR_RETURN(spec.index, ParseIndexKind(entries["hashery.index"]));
  HASHERY_ASSIGN_OR_RETURN(spec.when_full, ParseWhenFull(entries["hashery.when_full"]));
  if (const auto durability = entries.find("hashery.durability"); durability != entries.end()) {
    HASHERY_ASSIGN_OR_RETURN(spec.durability, ParseDurability(durability->second));
  }
  if (const auto order = entries.find("hashery.evict_by"); order != entries.end()) {
    HASHERY_ASSIGN_OR_RETURN(spec.evict_by, ParseEvictBy(order->second));
  }

  absl::Status status;
  const auto read = [&](const std::string& name, auto parse, auto& target, const char* expected) {
    const std::string& text = entries["hashery." + name];
    if (parse(text, &target)) return;
    status.Update(InvalidArgument(name, ": got ", Quoted(text), ", expected ", expected));
  };
  read("capacity", absl::SimpleAtoi<int64_t>, spec.capacity, "a whole number");
  read("max_rows", absl::SimpleAtoi<int64_t>, spec.max_rows, "a whole number");
  read("reuse_rows", absl::SimpleAtob, spec.reuse_rows, "true or false");
  read("ttl_seconds", absl::SimpleAtod, spec.ttl_seconds, "a number");
  if (entries.contains("hashery.memory_limit_bytes")) {
    read("memory_limit_bytes", absl::SimpleAtoi<int64_t>, spec.memory_limit_bytes,
         "a whole number");
  }
  if (entries.contains("hashery.track_changes")) {
    read("track_changes", absl::SimpleAtob, spec.track_changes, "true or false");
  }
  if (entries.contains("hashery.admit_after")) {
    read("admit_after", absl::SimpleAtoi<int64_t>, spec.admit_after, "a whole number");
    read("max_candidates", absl::SimpleAtoi<int64_t>, spec.max_candidates, "a whole number");
  }
  read("end_row", absl::SimpleAtoi<int64_t>, definition.end_row, "a whole number");
  if (entries.contains("hashery.shards")) {
    read("shards", absl::SimpleAtoi<int>, definition.shards, "a whole number");
  }
  HASHERY_RETURN_IF_ERROR(status);
  HASHERY_RETURN_IF_ERROR(definition.Validate());
  return definition;
}

}  // namespace

absl::Status TableDefinition::Validate() const {
  if (shards < 1 || shards > kMaxShards) {
    return InvalidArgument("shards: got ", shards, ", expected 1 to ", kMaxShards);
  }
  HASHERY_RETURN_IF_ERROR(ValidateForShards(spec, shards));
  return ValidateRowTotal("end_row", end_row, shards);
}

Metadata ToMetadata(const TableDefinition& definition) {
  const TableSpec& spec = definition.spec;
  Metadata entries = {{"hashery.version", kVersion},
                      {"hashery.key", FormatKey(spec)},
                      {"hashery.index", std::string(Name(spec.index))},
                      {"hashery.capacity", absl::StrCat(spec.capacity)},
                      {"hashery.max_rows", absl::StrCat(spec.max_rows)},
                      {"hashery.reuse_rows", spec.reuse_rows ? "true" : "false"},
                      {"hashery.when_full", std::string(Name(spec.when_full))},
                      {"hashery.ttl_seconds", FormatNumber(spec.ttl_seconds)},
                      {"hashery.durability", std::string(Name(spec.durability))},
                      {"hashery.memory_limit_bytes", absl::StrCat(spec.memory_limit_bytes)},
                      {"hashery.track_changes", spec.track_changes ? "true" : "false"},
                      {"hashery.end_row", absl::StrCat(definition.end_row)},
                      {"hashery.shards", absl::StrCat(definition.shards)}};
  if (spec.evict_by != EvictBy::kRecency) {
    entries["hashery.evict_by"] = std::string(Name(spec.evict_by));
  }
  if (spec.admit_after > 1) {
    entries["hashery.admit_after"] = absl::StrCat(spec.admit_after);
    entries["hashery.max_candidates"] = absl::StrCat(spec.max_candidates);
  }
  entries.merge(ColumnEntries(spec));
  return entries;
}

absl::StatusOr<std::optional<TableDefinition>> FromMetadata(const Metadata& metadata) {
  std::optional<TableDefinition> definition;
  const auto version = metadata.find("hashery.version");
  if (version == metadata.end()) return definition;
  if (version->second != kVersion) {
    return InvalidArgument("hashery.version: got ", Quoted(version->second), ", expected ",
                           kVersion,
                           "; import it with the release that exported it, or a later one");
  }
  HASHERY_ASSIGN_OR_RETURN(definition, WithContext(Parse(metadata), "its table's definition"));
  return definition;
}

}  // namespace hashery::formats
