// The one file that includes CLI11, which is slow to compile.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdlib>
#include <iostream>

#include "absl/strings/escaping.h"
#include "client/cli/command_spec.h"
#include "client/cli/usage_rules.h"
#include "engine/core/version.h"

namespace hashery::cli {
namespace {

void AddFlag(CLI::App* app, const Flag& flag) {
  const auto read = [flag](const std::string& text) {
    if (const absl::Status status = flag.read(text); !status.ok()) {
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
    if (const char* server = std::getenv("HASHERY_SERVER"); server != nullptr && *server != 0) {
      result_.server = server;
    }
    app_.set_version_flag("--version", "hashery " + Version(), "Print the version and exit");
    CommandSpec top{.examples =
                        "hashery table create users --key int64 --column embedding:float32x64\n"
                        "  hashery table insert users users.npz\n"
                        "  hashery backup users -o users.backup\n"
                        "  hashery voxelize scan.bin --voxel-size 0.1 -o voxels.npz\n"
                        "  hashery grid create map --voxel-size 0.1\n"
                        "  hashery grid insert map scan1.pcd scan2.pcd --poses poses.txt",
                    .subcommands = SessionCommands(result_)};
    top.subcommands.push_back(TableCommands(result_));
    top.subcommands.push_back(GridCommands(result_));
    top.subcommands.push_back(VoxelizeCommand(result_));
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
      return WrongUsage(absl::Utf8SafeCHexEscape(error.what()));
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
  ExitStatus WrongUsage(absl::string_view message) const {
    std::string command = "hashery";
    for (const CLI::App* app = &app_; !app->get_subcommands().empty();) {
      app = app->get_subcommands().front();
      command += " " + app->get_name();
    }
    std::cerr << "hashery: " << message << "\nRun `" << command << " --help` for usage.\n";
    return ExitStatus::kWrongUsage;
  }

  void Build(CLI::App* app, const CommandSpec& spec) {
    app->require_subcommand(0, 1)->footer("Examples:\n  " + spec.examples);
    for (const Flag& flag : spec.flags) AddFlag(app, flag);
    for (const Flag& flag : global_flags_) AddFlag(app, flag);
    for (const CommandSpec& subcommand : spec.subcommands) {
      Build(app->add_subcommand(subcommand.word, subcommand.help), subcommand);
    }
    if (!spec.command) return;
    app->callback([this, command = *spec.command] {
      result_.command = command;
      has_command_ = true;
    });
  }

  CLI::App app_{"Hash tables and voxels on a Hashery server", "hashery"};
  Invocation result_;
  bool has_command_ = false;
  // Every level takes these, so that they can stand anywhere.
  const std::vector<Flag> global_flags_ = {
      {"--server", "ADDRESS",
       absl::StrCat("HOST:PORT or unix:PATH (default: $HASHERY_SERVER, or ", kDefaultServerAddress,
                    ")"),
       Text(result_.server)},
      {"--retry-time", "TIME", "How long to wait for a server that restarts (default: 30s)",
       Parsed(result_.connect.retry_time, ParseRetryTime)},
      Switch("--json", "Print one JSON value", result_.json)};
};

}  // namespace

std::variant<Invocation, ExitStatus> ParseCommandLine(int argc, char** argv) {
  return CommandLine().Parse(argc, argv);
}

}  // namespace hashery::cli
