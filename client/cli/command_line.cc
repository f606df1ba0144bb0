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
#include "client/formats/spec_text.h"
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

void AddSwitch(CLI::App* app, const std::string& name, const std::string& help, bool& target,
               bool value = true) {
  const auto set = [&target, value] { target = value; };
  app->add_flag_callback(name, set, help)->disable_flag_override();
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
    AddSwitch(app, "--json", "Print one JSON value", result_.json);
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
    AddFile(WithName(app),
            "CSV, .npy, .npz, .safetensors, or raw keys (.bin, .u64, ...); - is stdin");
    AddOption(app, "--key-column", "NAME",
              "The column or array with the keys; x,y,z for a vector (default: key or id)",
              Text(result_.records.key_column));
    AddSwitch(app, "--hex", "Keys in text are hex, such as 68fd1e64", result_.records.hex);
    AddSwitch(app, "--skip-blank-keys", "Pass over lines of text whose key is empty",
              result_.records.skip_blank_keys);
    return app;
  }

  void AddOnConflict(CLI::App* app) {
    AddOption(app, "--on-conflict", "RULE",
              "For a key that is present: keep (default), replace, add, min or max",
              Parsed(result_.insert.on_conflict, ParseOnConflict));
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
    CLI::App* rename =
        WithName(Add(&app_, Command::kRename, "rename", "Give a session another name, in one step",
                     "hashery rename users-v2 users --replace"));
    AddOption(rename, "NEW_NAME", "", "Its name afterwards", Text(result_.new_name))->required();
    AddSwitch(rename, "--replace", "Delete a session that has the new name, in the same step",
              result_.rename.replace);
  }

  void AddTableCommands() {
    CLI::App* table =
        SetUp(app_.add_subcommand("table", "Create, fill, read, export and tune tables"),
              "hashery table create ids --key uint64\n  hashery table insert ids clicks.u64");
    AddTableCreate(table);

    CLI::App* insert = WithRecords(
        Add(table, Command::kTableInsert, "insert", "Insert a file's keys and values, all or none",
            "hashery table insert users users.npz\n"
            "  hashery table insert users clicks.csv --key-column user_id --on-conflict replace"));
    AddOnConflict(insert);
    AddOption(insert, "--on-missing", "RULE", "For a key that is absent: insert (default) or skip",
              Parsed(result_.insert.on_missing, ParseOnMissing));

    CLI::App* find = WithRecords(Add(table, Command::kTableFind, "find", "Look up a file's keys",
                                     "echo 42 | hashery table find users -\n"
                                     "  hashery table find users ids.npy -o found.npz"));
    AddOption(find, "-o,--output", "FILE", "Write to a .csv or .npz file; - is CSV on stdout",
              Text(result_.output));

    WithRecords(Add(table, Command::kTableErase, "erase", "Erase a file's keys, all or none",
                    "hashery table erase users closed.csv --key-column user_id"));
    AddTableTransfers(table);
    AddTableUpkeep(table);
  }

  void AddTableTransfers(CLI::App* table) {
    CLI::App* to_file = WithName(Add(table, Command::kTableExport, "export",
                                     "Write a table's keys, rows and values to a file",
                                     "hashery table export users -o users.safetensors\n"
                                     "  hashery table export ids -o ids.csv --hex"));
    AddOption(to_file, "-o,--output", "FILE",
              "A .safetensors, .npz or .csv file; - is CSV on stdout", Text(result_.output))
        ->required();
    AddSwitch(to_file, "--hex", "Write the keys in CSV as hex", result_.records.hex);

    CLI::App* from_file = WithRecords(
        Add(table, Command::kTableImport, "import",
            "Load a file of any size; an empty or missing table keeps the file's rows",
            "hashery table import users users.safetensors\n"
            "  hashery table import ids clicks.csv --key-column C1 --hex --skip-blank-keys"));
    AddOnConflict(from_file);
    AddSwitch(from_file, "--renumber", "Leave the file's rows out, and insert its keys in order",
              result_.renumber);
  }

  void AddTableUpkeep(CLI::App* table) {
    WithName(Add(table, Command::kTableStats, "stats",
                 "Show a table's load, memory and probe lengths", "hashery table stats users"));
    CLI::App* reserve =
        WithName(Add(table, Command::kTableReserve, "reserve", "Make room ahead of time",
                     "hashery table reserve users 1000000"));
    AddOption(reserve, "CAPACITY", "", "The keys to have room for, those present included",
              Count(result_.table.capacity, 0, kMaxRows))
        ->required();
    WithName(Add(table, Command::kTableShrink, "shrink",
                 "Give back spare memory; keys keep their rows", "hashery table shrink users"));
    CLI::App* set_index = WithName(Add(table, Command::kTableSetIndex, "set-index",
                                       "Change a table's index; keys keep their rows",
                                       "hashery table set-index users cuckoo"));
    AddOption(set_index, "KIND", "", "linear, cuckoo or slab",
              Parsed(result_.table.index, ParseIndexKind))
        ->required();
  }

  void AddTableCreate(CLI::App* table) {
    CLI::App* create =
        WithName(Add(table, Command::kTableCreate, "create", "Create a table",
                     "hashery table create users --key int64 --column embedding:float32x64\n"
                     "  hashery table create blocks --key int32x3 --column hits:int64 --exist-ok\n"
                     "  hashery table create cache --column v:float16x128=normal:0,0.01 \\\n"
                     "      --max-rows 1000000 --when-full evict --ttl 12h"));
    TableSpec& spec = result_.table;
    AddOption(create, "--key", "TYPE",
              "An integer, a vector or bytes: int64 (default), int32x3, uint8x16, ...",
              Parsed(spec.key, formats::ParseType));
    AddOption(create, "--column", "NAME:TYPE[=DEFAULT]",
              "A column, such as score:float32; may be repeated. The default is a number,\n"
              "uniform:LOW,HIGH[,SEED] or normal:MEAN,STDDEV[,SEED]",
              [&spec](const auto& text) {
                return Assign(formats::ParseColumn(text), spec.columns.emplace_back());
              })
        ->take_all();
    AddOption(create, "--index", "KIND", "The index: linear (default), cuckoo or slab",
              Parsed(spec.index, ParseIndexKind));
    AddOption(create, "--capacity", "N", "Rows to make room for now; the table grows by itself",
              Count(spec.capacity, 0, kMaxRows));
    AddOption(create, "--max-rows", "N", "The most keys that the table may hold",
              Count(spec.max_rows, 1, kMaxRows));
    AddOption(create, "--when-full", "RULE",
              "At --max-rows: refuse (default), or evict the least recently used",
              Parsed(spec.when_full, ParseWhenFull));
    AddOption(create, "--ttl", "TIME",
              "Erase a key this long after its last insert: 90s, 15m, 12h, 7d",
              Parsed(spec.ttl_seconds, ParseTimeToLive));
    AddSwitch(create, "--no-reuse-rows", "Never give an erased key's row to another",
              spec.reuse_rows, false);
    AddSwitch(create, "--exist-ok", "Succeed if the table exists with this key and these columns",
              result_.create.exist_ok);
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
