// The one file that includes CLI11, which is slow to compile.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <iostream>

#include "absl/strings/escaping.h"
#include "client/cli/flags/command_spec.h"
#include "client/cli/flags/usage_rules.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/version.h"

namespace hashery::cli {
namespace {

void AddFlag(CLI::App* app, const Flag& flag, Invocation& target) {
  const auto read = [flag, &target](const std::string& text) {
    target.flags_given.insert(flag.names);
    if (const absl::Status status = flag.read.store(text); !status.ok()) {
      throw CLI::ValidationError(flag.names.substr(flag.names.find(',') + 1),
                                 std::string(status.message()));
    }
  };
  if (flag.occurs == Occurs::kWithoutValue) {
    app->add_flag_callback(flag.names, [read] { read(""); }, flag.help)->disable_flag_override();
    return;
  }
  const auto read_all = [read](const CLI::results_t& texts) {
    for (const std::string& text : texts) read(text);
    return true;
  };
  CLI::Option* option =
      app->add_option(flag.names, CLI::callback_t(read_all), flag.help)->type_name(flag.value_name);
  if (flag.occurs == Occurs::kRequired) option->required();
  if (flag.occurs == Occurs::kRepeated) option->take_all();
  if (flag.occurs == Occurs::kOneOrMore) {
    option->required()->expected(1, -1)->allow_extra_args()->take_all();
  }
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "hashery " + Version(), "Print the version and exit");
    const CommandSpec top = AllCommands(result_);
    app_.description(top.help);
    Build(&app_, top);
  }

  std::variant<Invocation, ExitStatus> Parse(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return ExitStatus::kDone;
    } catch (const CLI::ValidationError& error) {
      return WrongUsage(error.what());  // It comes from AddFlag, with the value already quoted.
    } catch (const CLI::ParseError& error) {
      return WrongUsage(UnknownWord().value_or(absl::Utf8SafeCHexEscape(error.what())));
    }
    if (!has_command_) {
      std::cerr << app_.help();
      return ExitStatus::kWrongUsage;
    }
    if (const absl::Status status = CheckTogether(result_); !status.ok()) {
      return WrongUsage(status.message());
    }
    return result_;
  }

 private:
  // The program, and then each command word that was understood.
  std::vector<const CLI::App*> Given() const {
    std::vector<const CLI::App*> apps = {&app_};
    while (!apps.back()->get_subcommands().empty()) {
      apps.push_back(apps.back()->get_subcommands().front());
    }
    return apps;
  }

  // The message for a misspelt flag or command, which is the cause of whatever else seems wrong.
  std::optional<std::string> UnknownWord() const {
    const std::vector<const CLI::App*> given = Given();
    const auto has_extras = [](const CLI::App* each) { return each->remaining_size() > 0; };
    const auto found = std::ranges::find_if(given, has_extras);
    if (found == given.end()) return std::nullopt;
    const CLI::App* app = *found;
    const std::string word = app->remaining().front();
    if (word == "--") return std::nullopt;
    if (word.size() > 1 && word.front() == '-') return "unknown flag " + Quoted(word);
    std::vector<std::string> commands;
    for (const CLI::App* each : app->get_subcommands({})) commands.push_back(each->get_name());
    if (commands.empty()) return std::nullopt;
    return absl::StrCat("unknown command ", Quoted(word), ", expected one of ",
                        absl::StrJoin(commands, ", "));
  }

  ExitStatus WrongUsage(absl::string_view message) const {
    std::string command;
    for (const CLI::App* app : Given()) {
      command += (command.empty() ? "" : " ") + app->get_name();
      if (app->remaining_size() > 0) break;
    }
    std::cerr << "hashery: " << message << "\nRun `" << command << " --help` for usage.\n";
    return ExitStatus::kWrongUsage;
  }

  void Build(CLI::App* app, const CommandSpec& spec) {
    app->require_subcommand(0, 1)->footer("Examples:\n  " + spec.examples);
    for (const Flag& flag : spec.flags) AddFlag(app, flag, result_);
    for (const Flag& flag : global_flags_) AddFlag(app, flag, result_);
    for (const CommandSpec& subcommand : spec.subcommands) {
      Build(app->add_subcommand(subcommand.word, subcommand.help), subcommand);
    }
    if (!spec.command) return;
    app->callback([this, command = *spec.command] {
      result_.command = command;
      has_command_ = true;
    });
  }

  CLI::App app_{"", "hashery"};
  Invocation result_;
  bool has_command_ = false;
  const std::vector<Flag> global_flags_ = GlobalFlags(result_);
};

}  // namespace

std::variant<Invocation, ExitStatus> ParseCommandLine(int argc, char** argv) {
  return CommandLine().Parse(argc, argv);
}

}  // namespace hashery::cli
