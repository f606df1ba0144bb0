// The one file that includes CLI11, which is slow to compile.

#include "client/cli/flags/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/escaping.h"
#include "client/cli/commands/commands.h"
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

absl::Status CheckStandardStreams(const Invocation& invocation) {
  if (invocation.output == "-" && invocation.json) {
    return InvalidArgument("--json and --output - both want standard output; leave one out");
  }
  const std::array others = {invocation.poses.path, invocation.poses.calibration};
  if (std::ranges::count(invocation.files, "-") + std::ranges::count(others, "-") > 1) {
    return InvalidArgument("standard input, \"-\", can be given only once");
  }
  return absl::OkStatus();
}

class CommandLine {
 public:
  CommandLine(const CommandSpec& top, Invocation& target) : result_(target) {
    app_.set_version_flag("--version", "hashery " + Version(), "Print the version and exit");
    app_.description(top.help);
    Build(&app_, top);
  }

  std::variant<const CommandSpec*, ExitStatus> Parse(int argc, char** argv) {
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
    if (command_ == nullptr) {
      std::cerr << app_.help();
      return ExitStatus::kWrongUsage;
    }
    absl::Status status = CheckStandardStreams(result_);
    if (command_->check != nullptr) status.Update(command_->check(result_));
    if (!status.ok()) return WrongUsage(status.message());
    return command_;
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
    if (spec.subcommands.empty()) app->callback([this, &spec] { command_ = &spec; });
  }

  CLI::App app_{"", "hashery"};
  Invocation& result_;
  const CommandSpec* command_ = nullptr;
  const std::vector<Flag> global_flags_ = GlobalFlags(result_);
};

}  // namespace

CommandSpec AllCommands(Invocation& target) {
  std::vector<CommandSpec> commands = SessionCommands(target);
  commands.insert(commands.end(),
                  {TableCommands(target), GridCommands(target), OccupancyCommands(target),
                   VoxelizeCommand(target), TokenCommands(target), CompletionCommand(target)});
  return Group("hashery", SessionKind::kUnknown, "Hash tables and voxels on a Hashery server",
               "hashery table create users --key int64 --column embedding:float32x64\n"
               "  hashery table insert users users.npz\n"
               "  hashery backup users -o users.backup\n"
               "  hashery voxelize scan.bin --voxel-size 0.1 -o voxels.npz\n"
               "  hashery grid create map --voxel-size 0.1\n"
               "  hashery grid insert map scan1.pcd scan2.pcd --poses poses.txt",
               std::move(commands));
}

std::vector<Flag> GlobalFlags(Invocation& target) {
  TlsOptions& tls = target.connect.tls;
  return {
      {"--server", "ADDRESS",
       absl::StrCat("HOST:PORT or unix:PATH; for shards, several with commas between them\n"
                    "(default: $HASHERY_SERVER, or ",
                    kDefaultServerAddress, ")"),
       Text(target.server)},
      {"--replicas", "ADDRESSES",
       "Its followers, with commas between them, to go on without it; for shards,\n"
       "semicolons between their lists (default: $HASHERY_REPLICAS, for that server)",
       Parsed(target.connect.replicas, ParseText)},
      {"--transport", "NAME", "auto (default; same_host where it can be had), grpc or same_host",
       Word(target.connect.transport, ParseTransportKind, TransportKind::kSameHost,
            TransportKind::kAuto)},
      {"--retry-time", "TIME", "How long to wait for a server that restarts (default: 30s)",
       Parsed(target.connect.retry_time, ParseRetryTime)},
      {"--token-file",
       "FILE",
       "A file that holds your token (default: the token in $HASHERY_TOKEN)",
       {Parsed(target.connect.token, ReadTokenFile).store, Offer::kFiles}},
      Switch("--tls", "Use TLS, as each --tls-* flag does. With none, $HASHERY_TLS* decide",
             tls.enabled),
      {"--tls-ca", "FILE", "Who signed the server's certificate (default: the system's roots)",
       Path(tls.ca_file)},
      {"--tls-cert", "FILE", "Your certificate, for mutual TLS", Path(tls.cert_file)},
      {"--tls-key", "FILE", "Its key", Path(tls.key_file)},
      {"--tls-server-name", "NAME", "The name in the server's certificate, if not the address's",
       Text(tls.server_name)},
      Switch("--insecure", "Let the token go without TLS to another host", target.connect.insecure),
      Switch("--json", "Print one JSON value", target.json)};
}

std::variant<const CommandSpec*, ExitStatus> ParseCommandLine(int argc, char** argv,
                                                              const CommandSpec& top,
                                                              Invocation& target) {
  return CommandLine(top, target).Parse(argc, argv);
}

}  // namespace hashery::cli
