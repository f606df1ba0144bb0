#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/flags/flag_values.h"
#include "client/cli/invocation.h"
#include "engine/core/status.h"

// The commands and their flags, as data that the parser, the help and completion are built from.

namespace hashery::cli {

// What the shell offers as a flag's value.
enum class Offer : uint8_t { kWords, kFiles, kSessions };

struct Reader {
  // Stores a flag's value, from its text.
  std::function<absl::Status(const std::string&)> store;
  Offer offer = Offer::kWords;
  std::vector<std::string> words;
};

enum class Occurs : uint8_t { kOptional, kRequired, kRepeated, kOneOrMore, kWithoutValue };

struct Flag {
  std::string names;  // Such as "-o,--output", or "FILE" for an argument by position.
  std::string value_name;
  std::string help;
  Reader read;
  Occurs occurs = Occurs::kOptional;
};

struct CommandSpec {
  std::optional<Command> command;  // Left out for a group of subcommands.
  std::string word;
  std::string help;
  std::string examples;
  std::vector<Flag> flags;
  std::vector<CommandSpec> subcommands;
};

// Their flags store into `target`.
CommandSpec AllCommands(Invocation& target);
// Every level takes these, so that they can stand anywhere.
std::vector<Flag> GlobalFlags(Invocation& target);
std::vector<CommandSpec> SessionCommands(Invocation& target);
CommandSpec TableCommands(Invocation& target);
CommandSpec GridCommands(Invocation& target);
CommandSpec VoxelizeCommand(Invocation& target);

template <typename Value, typename Target>
absl::Status Assign(absl::StatusOr<Value> value, Target& target) {
  HASHERY_ASSIGN_OR_RETURN(target, std::move(value));
  return absl::OkStatus();
}

template <typename Target, typename Value>
Reader Parsed(Target& target, absl::StatusOr<Value> (*parse)(absl::string_view)) {
  return {[parse, &target](const auto& text) { return Assign(parse(text), target); }};
}

// For an enumeration whose values run from `first` to `last`.
template <typename Target, typename Enum>
Reader Word(Target& target, absl::StatusOr<Enum> (*parse)(absl::string_view), Enum last,
            Enum first = Enum{1}) {
  Reader reader = Parsed(target, parse);
  for (int value = static_cast<int>(first); value <= static_cast<int>(last); ++value) {
    reader.words.emplace_back(Name(static_cast<Enum>(value)));
  }
  return reader;
}

template <typename Value>
Reader Appended(std::vector<Value>& target, absl::StatusOr<Value> (*parse)(absl::string_view)) {
  return {
      [parse, &target](const auto& text) { return Assign(parse(text), target.emplace_back()); }};
}

template <typename Target>
Reader Count(Target& target, int64_t least, int64_t most = INT64_MAX) {
  return {[=, &target](const auto& text) { return Assign(ParseCount(text, least, most), target); }};
}

inline Reader Text(std::string& target) { return Parsed(target, ParseText); }
inline Reader Path(std::string& target) { return {Text(target).store, Offer::kFiles}; }
inline Reader Paths(std::vector<std::string>& target) {
  return {Appended(target, ParseText).store, Offer::kFiles};
}
inline Reader SessionName(std::string& target) { return {Text(target).store, Offer::kSessions}; }

template <typename Target>
Flag Switch(std::string name, std::string help, Target& target, bool value = true) {
  const auto set = [&target, value](const std::string&) {
    target = value;
    return absl::OkStatus();
  };
  return {std::move(name), "", std::move(help), {set}, Occurs::kWithoutValue};
}

inline Flag NameFlag(Invocation& target) {
  return {"NAME", "", "The session's name", SessionName(target.name), Occurs::kRequired};
}

inline Flag NewNameFlag(Invocation& target) {
  return {"NAME", "", "Its name: letters, digits, '_', '-' and '.'", Text(target.name),
          Occurs::kRequired};
}

inline Flag FileFlag(Invocation& target, std::string help, Occurs occurs = Occurs::kRequired) {
  return {"FILE", "", std::move(help), Paths(target.files), occurs};
}

inline Flag OutputFlag(Invocation& target, std::string help, Occurs occurs = Occurs::kOptional) {
  return {"-o,--output", "FILE", std::move(help), Path(target.output), occurs};
}

inline Flag IndexFlag(IndexKind& target) {
  return {"--index", "KIND", "The index: linear (default), cuckoo or slab",
          Word(target, ParseIndexKind, IndexKind::kSlab)};
}

inline Flag MemoryLimitFlag(int64_t& target) {
  return {"--memory-limit", "SIZE",
          "The most device memory that it may grow to, such as 512MiB or 20GiB",
          Parsed(target, ParseMemoryLimit)};
}

inline Flag DurabilityFlag(Invocation& target) {
  return {"--durability", "LEVEL",
          "What a write survives: sync (default; a power cut), async (a killed server),\n"
          "snapshot (a clean stop; it is also saved each minute) or none",
          Word(target.durability, ParseDurability, Durability::kNone)};
}

}  // namespace hashery::cli
