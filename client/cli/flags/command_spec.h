#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "client/cli/flags/flag_values.h"
#include "client/cli/invocation.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

// The commands and their flags, as data that the parser, the help and completion are built from.
// A command is one function, and one entry in a table of commands/:
//
//   absl::Status RunClear(const Invocation& invocation, const Client& client) {
//     HASHERY_RETURN_IF_ERROR(client.Clear(invocation.name));
//     return Print(invocation, {{"name", invocation.name}}, "cleared " + invocation.name);
//   }
//
//   {"clear", RunClear, "Empty a session", "hashery clear users", {NameFlag(target)}}
//
// Each flag stores its value in a field of `target`, the Invocation that the function then gets.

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

// The type of a command's function says whether to connect to a server first.
using RunOnServer = absl::Status (*)(const Invocation&, const Client&);
using RunLocally = absl::Status (*)(const Invocation&);

struct CommandSpec {
  std::string word;
  std::variant<std::monostate, RunOnServer, RunLocally> run;  // A group has no function.
  std::string help;
  std::string examples;
  std::vector<Flag> flags;
  // Refuses flags that do not go together, as wrong usage and before connecting. Optional.
  absl::Status (*check)(const Invocation&) = nullptr;
  // Set by Group.
  std::vector<CommandSpec> subcommands;
  SessionKind kind = SessionKind::kUnknown;
};

// A word that only leads to commands, as `table` does. `kind` is that of the sessions that they
// take, or kUnknown for any.
inline CommandSpec Group(std::string word, SessionKind kind, std::string help, std::string examples,
                         std::vector<CommandSpec> commands) {
  for (CommandSpec& command : commands) {
    if (command.subcommands.empty()) command.kind = kind;
  }
  return {.word = std::move(word),
          .help = std::move(help),
          .examples = std::move(examples),
          .subcommands = std::move(commands)};
}

template <typename Value, typename Target>
absl::Status Assign(absl::StatusOr<Value> value, Target& target) {
  HASHERY_ASSIGN_OR_RETURN(target, std::move(value));
  return absl::OkStatus();
}

template <typename Target, typename Value>
Reader Parsed(Target& target, absl::StatusOr<Value> (*parse)(absl::string_view),
              std::vector<std::string> words_to_offer = {}) {
  return {[parse, &target](const auto& text) { return Assign(parse(text), target); }, Offer::kWords,
          std::move(words_to_offer)};
}

// For a value that must be one of `words`. An error calls it `what`.
inline Reader OneOf(std::string& target, const char* what, std::vector<absl::string_view> words) {
  const auto store = [&target, what, words](const std::string& text) {
    target = text;
    return ParseWord<int>(what, words, text).status();
  };
  return {store, Offer::kWords, {words.begin(), words.end()}};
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
  return {"--memory-limit", "SIZE", "The most memory that it may grow to, such as 512MiB or 20GiB",
          Parsed(target, ParseMemoryLimit)};
}

inline Flag DurabilityFlag(Invocation& target) {
  return {"--durability", "LEVEL",
          "What a write survives: sync (default; a power cut), async (a killed server),\n"
          "snapshot (a clean stop; it is also saved each minute), none, or replicated\n"
          "(the loss of the server; it needs a standby)",
          Word(target.durability, ParseDurability, Durability::kReplicated)};
}

}  // namespace hashery::cli
