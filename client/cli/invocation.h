#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "client/cpp/client.h"
#include "client/formats/points.h"

namespace hashery::cli {

enum class ExitStatus : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

enum class Command : uint8_t {
  kInfo,
  kList,
  kDescribe,
  kClear,
  kRemove,
  kTableCreate,
  kTableInsert,
  kTableFind,
  kTableErase,
  kVoxelize,
};

// What the command line asks for. A command uses only the fields that it has flags for.
struct Invocation {
  Command command = Command::kInfo;
  std::string server{kDefaultServerAddress};
  bool json = false;

  std::string name;
  std::vector<std::string> files;
  std::string output;

  TableSpec table;
  CreateOptions create;
  InsertOptions insert;
  std::string key_column;

  VoxelizeSettings voxelize;
  formats::PointOptions points;
};

// Where there is nothing to run, prints the help, the version or what is wrong, and returns how
// to exit.
std::variant<Invocation, ExitStatus> ParseCommandLine(int argc, char** argv);

}  // namespace hashery::cli
