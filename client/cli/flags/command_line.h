#pragma once

#include <cstdint>
#include <ostream>
#include <variant>
#include <vector>

#include "client/cli/flags/command_spec.h"

namespace hashery::cli {

enum class ExitStatus : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

// The tree of all commands, whose flags store into `target`.
CommandSpec AllCommands(Invocation& target);
// Every level of the tree takes these, so that they can stand anywhere.
std::vector<Flag> GlobalFlags(Invocation& target);

// Fills `target` from the arguments, and returns the command of `top` that they name. If there is
// nothing to run, prints the help, the version or what is wrong, and returns how to exit.
std::variant<const CommandSpec*, ExitStatus> ParseCommandLine(int argc, char** argv,
                                                              const CommandSpec& top,
                                                              Invocation& target);

// Shell completion. The scripts in shells/ know no command: at each Tab they run
// `hashery __complete WORD...`, which answers from the table that the parser is built from.
inline constexpr absl::string_view kCompleteCommand = "__complete";
// Says what the last of the words may become. The first line is "files", or "words" and then a line
// for each, with a tab before any help.
void Complete(std::vector<std::string> words, std::ostream& out);

}  // namespace hashery::cli
