#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "client/cli/commands/scan_poses.h"
#include "client/cli/commands/tokens.h"
#include "client/cli/flags/completion.h"
#include "client/cpp/client.h"
#include "client/formats/point_reader.h"
#include "client/formats/records.h"

namespace hashery::cli {

enum class ExitStatus : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

// The commands of a group stay together.
enum class Command : uint8_t {
  kInfo,
  kList,
  kDescribe,
  kClear,
  kRemove,
  kRename,
  kSnapshot,
  kBackup,
  kRestore,
  kCheck,
  kTableCreate,
  kTableInsert,
  kTableFind,
  kTableErase,
  kTableExport,
  kTableImport,
  kTableStats,
  kTableReserve,
  kTableShrink,
  kTableSetIndex,
  kGridCreate,
  kGridInsert,
  kGridFind,
  kGridNearest,
  kGridErase,
  kGridExport,
  kVoxelize,
  kTokenNew,
  kTokenShow,
  kCompletion,
};

constexpr bool IsForTables(Command command) {
  return command >= Command::kTableCreate && command <= Command::kTableSetIndex;
}

constexpr bool IsForGrids(Command command) {
  return command >= Command::kGridCreate && command <= Command::kGridExport;
}

// What the command line asks for. A command uses only the fields that it has flags for.
struct Invocation {
  // Tells a flag that gives the default from one that was left out.
  bool has_flag(const std::string& names) const { return flags_given.contains(names); }

  std::set<std::string> flags_given;  // As in Flag::names.
  Command command = Command::kInfo;
  std::string server = DefaultServerAddress();
  ConnectOptions connect;
  bool json = false;

  std::string name;
  std::string new_name;
  bool replace = false;
  std::vector<std::string> files;
  std::string output;
  CreateOptions create;
  std::optional<Durability> durability;

  TableSpec table;
  std::string like;
  InsertOptions insert;
  formats::RecordOptions records;
  std::vector<std::string> keys;
  bool renumber = false;

  GridSpec grid;
  InsertPointsOptions insert_points;
  PoseFlags poses;
  std::string cells;
  double radius = 0;
  VoxelFilter filter;

  VoxelizeSettings voxelize;
  formats::PointOptions points;
  std::string png;
  std::optional<double> color_max;

  Grant grant;
  Shell shell = Shell::kBash;
};

// Where there is nothing to run, prints the help, the version or what is wrong, and returns how
// to exit.
std::variant<Invocation, ExitStatus> ParseCommandLine(int argc, char** argv);

}  // namespace hashery::cli
