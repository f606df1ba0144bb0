#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/flag_values.h"
#include "client/cli/invocation.h"
#include "engine/core/status.h"

// The commands and their flags, as data that the parser and the help are built from.

namespace hashery::cli {

// Stores a flag's value, from its text.
using Reader = std::function<absl::Status(const std::string&)>;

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
  return [parse, &target](const auto& text) { return Assign(parse(text), target); };
}

template <typename Value>
Reader Appended(std::vector<Value>& target, absl::StatusOr<Value> (*parse)(absl::string_view)) {
  return [parse, &target](const auto& text) { return Assign(parse(text), target.emplace_back()); };
}

template <typename Target>
Reader Count(Target& target, int64_t least, int64_t most = INT64_MAX) {
  return [=, &target](const auto& text) { return Assign(ParseCount(text, least, most), target); };
}

inline Reader Text(std::string& target) { return Parsed(target, ParseText); }

inline Flag Switch(std::string name, std::string help, bool& target, bool value = true) {
  const auto set = [&target, value](const std::string&) {
    target = value;
    return absl::OkStatus();
  };
  return {std::move(name), "", std::move(help), set, Occurs::kWithoutValue};
}

inline Flag NameFlag(Invocation& target) {
  return {"NAME", "", "The session's name", Text(target.name), Occurs::kRequired};
}

inline Flag FileFlag(Invocation& target, std::string help, Occurs occurs = Occurs::kRequired) {
  return {"FILE", "", std::move(help), Appended(target.files, ParseText), occurs};
}

inline Flag OutputFlag(Invocation& target, std::string help, Occurs occurs = Occurs::kOptional) {
  return {"-o,--output", "FILE", std::move(help), Text(target.output), occurs};
}

inline Flag IndexFlag(IndexKind& target) {
  return {"--index", "KIND", "The index: linear (default), cuckoo or slab",
          Parsed(target, ParseIndexKind)};
}

inline Flag DurabilityFlag(Invocation& target) {
  return {"--durability", "LEVEL",
          "What a write survives: sync (default; a power cut), async (a killed server),\n"
          "snapshot (a clean stop) or none",
          Parsed(target.durability, ParseDurability)};
}

}  // namespace hashery::cli
