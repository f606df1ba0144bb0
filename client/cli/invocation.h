#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "client/cpp/client.h"
#include "client/formats/points.h"
#include "client/formats/records.h"

namespace hashery::cli {

enum class ExitStatus : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

enum class Command : uint8_t {
  kInfo,
  kList,
  kDescribe,
  kClear,
  kRemove,
  kRename,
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
  kVoxelize,
};

// What the command line asks for. A command uses only the fields that it has flags for.
struct Invocation {
  Command command = Command::kInfo;
  std::string server{kDefaultServerAddress};
  bool json = false;

  std::string name;
  std::string new_name;
  RenameOptions rename;
  std::vector<std::string> files;
  std::string output;

  TableSpec table;
  CreateOptions create;
  InsertOptions insert;
  formats::RecordOptions records;
  bool renumber = false;

  VoxelizeSettings voxelize;
  formats::PointOptions points;
};

// Where there is nothing to run, prints the help, the version or what is wrong, and returns how
// to exit.
std::variant<Invocation, ExitStatus> ParseCommandLine(int argc, char** argv);

}  // namespace hashery::cli
