// The one file that includes CLI11, which is slow to compile.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdlib>
#include <functional>
#include <iostream>

#include "absl/strings/escaping.h"
#include "client/cli/flag_values.h"
#include "client/cli/invocation.h"
#include "engine/core/limits.h"
#include "engine/core/status.h"
#include "engine/core/version.h"

namespace hashery::cli {
namespace {

using Reader = std::function<absl::Status(const std::string&)>;

template <typename Value, typename Target>
absl::Status Assign(absl::StatusOr<Value> value, Target& target) {
  HASHERY_ASSIGN_OR_RETURN(target, std::move(value));
  return absl::OkStatus();
}

Reader Text(std::string& target) {
  return [&target](const std::string& text) {
    target = text;
    return text.empty() ? InvalidArgument("got an empty value") : absl::OkStatus();
  };
}

template <typename Target>
Reader Count(Target& target, int64_t least, int64_t most = INT64_MAX) {
  return [=, &target](const auto& text) { return Assign(ParseCount(text, least, most), target); };
}

template <typename Value>
Reader Parsed(Value& target, absl::StatusOr<Value> (*parse)(absl::string_view)) {
  return [parse, &target](const auto& text) { return Assign(parse(text), target); };
}

CLI::Option* AddOption(CLI::App* app, const std::string& names, const std::string& value_name,
                       const std::string& help, const Reader& read) {
  const auto read_all = [=](const CLI::results_t& texts) {
    for (const std::string& text : texts) {
      if (const absl::Status status = read(text); !status.ok()) {
        throw CLI::ValidationError(names.substr(names.find(',') + 1),
                                   std::string(status.message()));
      }
    }
    return true;
  };
  return app->add_option(names, CLI::callback_t(read_all), help)->type_name(value_name);
}

class CommandLine {
 public:
  CommandLine() {
    if (const char* server = std::getenv("HASHERY_SERVER"); server != nullptr && *server != 0) {
      result_.server = server;
    }
    app_.set_version_flag("--version", "hashery " + Version(), "Print the version and exit");
    SetUp(&app_,
          "hashery table create users --key int64 --column embedding:float32x64\n"
          "  hashery table insert users users.npz\n"
          "  hashery voxelize scan.bin --voxel-size 0.1 -o voxels.npz");
    AddSessionCommands();
    AddTableCommands();
    AddVoxelize();
  }

  std::variant<Invocation, ExitStatus> Parse(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return ExitStatus::kDone;
    } catch (const CLI::ValidationError& error) {
      return WrongUsage(error.what());  // It comes from AddOption, with the value already quoted.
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

  // Every level takes --server and --json, so that they can stand anywhere.
  CLI::App* SetUp(CLI::App* app, const std::string& examples) {
    app->require_subcommand(0, 1)->footer("Examples:\n  " + examples);
    AddOption(app, "--server", "ADDRESS",
              absl::StrCat("HOST:PORT or unix:PATH (default: $HASHERY_SERVER, or ",
                           kDefaultServerAddress, ")"),
              Text(result_.server));
    app->add_flag_callback(
           "--json", [this] { result_.json = true; }, "Print one JSON value")
        ->disable_flag_override();
    return app;
  }

  CLI::App* Add(CLI::App* parent, Command command, const std::string& word, const std::string& help,
                const std::string& examples) {
    return SetUp(parent->add_subcommand(word, help), examples)->callback([this, command] {
      result_.command = command;
      has_command_ = true;
    });
  }

  CLI::App* WithName(CLI::App* app) {
    AddOption(app, "NAME", "", "The session's name", Text(result_.name))->required();
    return app;
  }

  CLI::Option* AddFile(CLI::App* app, const std::string& help) {
    const auto read = [this](const auto& text) { return Text(result_.files.emplace_back())(text); };
    return AddOption(app, "FILE", "", help, read)->required();
  }

  CLI::App* WithRecords(CLI::App* app) {
    AddFile(WithName(app), "CSV, .npy, .npz, or raw keys (.bin, .i64, .u64, ...); - is stdin");
    AddOption(app, "--key-column", "NAME",
              "The column or array with the keys; x,y,z for a vector (default: key or id)",
              Text(result_.key_column));
    return app;
  }

  void AddSessionCommands() {
    Add(&app_, Command::kInfo, "info", "Show the server's device, memory and counters",
        "hashery info\n  hashery info --server unix:/run/hashery.sock --json");
    Add(&app_, Command::kList, "ls", "List the sessions", "hashery ls\n  hashery ls --json");
    WithName(Add(&app_, Command::kDescribe, "describe", "Show a session's definition and size",
                 "hashery describe users"));
    WithName(Add(&app_, Command::kClear, "clear", "Empty a session and keep its definition",
                 "hashery clear users"));
    WithName(Add(&app_, Command::kRemove, "rm", "Delete a session", "hashery rm users"));
  }

  void AddTableCommands() {
    CLI::App* table =
        SetUp(app_.add_subcommand("table", "Create a table, or insert, find or erase keys"),
              "hashery table create ids --key uint64\n  hashery table insert ids clicks.u64");
    AddTableCreate(table);

    CLI::App* insert = WithRecords(
        Add(table, Command::kTableInsert, "insert", "Insert a file's keys and values, all or none",
            "hashery table insert users users.npz\n"
            "  hashery table insert users clicks.csv --key-column user_id --on-conflict replace"));
    AddOption(insert, "--on-conflict", "RULE",
              "For a key that is present: keep (default) or replace its values",
              Parsed(result_.insert.on_conflict, ParseOnConflict));

    CLI::App* find = WithRecords(Add(table, Command::kTableFind, "find", "Look up a file's keys",
                                     "echo 42 | hashery table find users -\n"
                                     "  hashery table find users ids.npy -o found.npz"));
    AddOption(find, "-o,--output", "FILE", "Write to a .csv or .npz file; - is CSV on stdout",
              Text(result_.output));

    WithRecords(Add(table, Command::kTableErase, "erase", "Erase a file's keys, all or none",
                    "hashery table erase users closed.csv --key-column user_id"));
  }

  void AddTableCreate(CLI::App* table) {
    CLI::App* create =
        WithName(Add(table, Command::kTableCreate, "create", "Create a table",
                     "hashery table create users --key int64 --column embedding:float32x64\n"
                     "  hashery table create blocks --key int32x3 --column hits:int64 --exist-ok"));
    TableSpec& spec = result_.table;
    AddOption(create, "--key", "TYPE",
              "An integer, a vector or bytes: int64 (default), int32x3, uint8x16, ...",
              Parsed(spec.key, ParseType));
    AddOption(create, "--column", "NAME:TYPE", "A column, such as score:float32; may be repeated",
              [&spec](const auto& text) {
                return Assign(ParseColumn(text), spec.columns.emplace_back());
              })
        ->take_all();
    AddOption(create, "--index", "KIND", "The index: linear (default)",
              Parsed(spec.index, ParseIndexKind));
    AddOption(create, "--capacity", "N", "Rows to make room for now; the table grows by itself",
              Count(spec.capacity, 0, kMaxRows));
    AddOption(create, "--max-rows", "N", "Refuse an insert that would pass this many keys",
              Count(spec.max_rows, 1, kMaxRows));
    create
        ->add_flag_callback(
            "--exist-ok", [this] { result_.create.exist_ok = true; },
            "Succeed if the table exists with this key and these columns")
        ->disable_flag_override();
  }

  void AddVoxelize() {
    CLI::App* app = Add(
        &app_, Command::kVoxelize, "voxelize", "Group a point cloud's points by voxel",
        "hashery voxelize scan.bin --voxel-size 0.1\n"
        "  hashery voxelize a.bin b.bin --voxel-size 0.05,0.05,0.1 --range=0,-40,-3,70.4,40,1 \\\n"
        "      --max-points 5 --max-voxels 40000 -o voxels.npz");
    VoxelizeSettings& settings = result_.voxelize;
    AddFile(app, "Raw .bin, .npy, .npz or text; - is stdin. Several files make a batch")
        ->expected(1, -1)
        ->allow_extra_args()
        ->take_all();
    AddOption(app, "--voxel-size", "X,Y,Z", "A voxel's edges; one number stands for three",
              Parsed(settings.voxel_size, ParseVoxelSize))
        ->required();
    AddOption(app, "--range", "MIN,MAX", "The lower corner, then the upper (default: every point)",
              [&settings](const auto& text) { return ParseRange(text, settings); });
    AddOption(app, "--max-points", "N", "Keep the first N points of each voxel (default: all)",
              Count(settings.max_points_per_voxel, 1));
    AddOption(app, "--max-voxels", "N", "Keep the first N voxels of each file (default: all)",
              Count(settings.max_voxels, 1));
    AddOption(app, "--convention", "NAME", "Whose rule puts a point in a cell: open3d (default)",
              Parsed(settings.convention, ParseConvention));
    AddOption(app, "--fields", "N", "Floats to a point in a raw file (default: 4; .pcd.bin, 5)",
              Count(result_.points.fields, 1, formats::kMaxPointFields));
    AddOption(app, "-o,--output", "FILE", "Write the voxels to a .npz file", Text(result_.output));
  }

  CLI::App app_{"Hash tables and voxels on a Hashery server", "hashery"};
  Invocation result_;
  bool has_command_ = false;
};

}  // namespace

std::variant<Invocation, ExitStatus> ParseCommandLine(int argc, char** argv) {
  return CommandLine().Parse(argc, argv);
}

}  // namespace hashery::cli
