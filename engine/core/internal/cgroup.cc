#include "engine/core/internal/cgroup.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/core/internal/arithmetic.h"

namespace hashery {
namespace {

using Path = std::filesystem::path;

// The folder of a cgroup under its mount. A container may have an ancestor mounted as the root, so
// that only the end of the cgroup's name is left.
Path FolderOfCgroup(const Path& mount, const std::string& name) {
  for (size_t slash = 0; slash != std::string::npos; slash = name.find('/', slash + 1)) {
    Path folder = Path(name.substr(slash)).relative_path();
    if (std::error_code ignored; std::filesystem::is_directory(mount / folder, ignored))
      return folder;
  }
  return {};
}

// Version 1 has a cgroup for each controller. Version 2 has one, for the empty name.
std::string OwnCgroup(const std::string& controller) {
  std::ifstream memberships(SystemRoot() / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // A number, the controllers and the cgroup's name.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 &&
        absl::StrContains(absl::StrCat(",", fields[1], ","), absl::StrCat(",", controller, ","))) {
      return fields[2];
    }
  }
  return "";
}

// `limit_in` is given each cgroup's folder. A result under 1 is no limit.
template <typename Read>
int64_t LowestLimit(const std::string& controller, const Read& limit_in) {
  const Path mount = SystemRoot() / "sys/fs/cgroup" / controller;
  int64_t lowest = INT64_MAX;
  for (Path folder = FolderOfCgroup(mount, OwnCgroup(controller));; folder = folder.parent_path()) {
    if (const int64_t limit = limit_in(mount / folder); limit > 0) lowest = std::min(lowest, limit);
    if (folder.empty()) return lowest;
  }
}

// 0 if the file is missing, or says "max".
int64_t NumberIn(const Path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

int64_t CoresFor(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? CeilDiv(quota, period) : 0;
}

}  // namespace

Path SystemRoot() {
  const char* root = std::getenv("HASHERY_SYSTEM_ROOT");
  return root != nullptr ? root : "/";
}

int64_t CgroupMemoryBytes() {
  const auto lowest = [](const char* controller, const char* file) {
    return LowestLimit(controller, [file](const Path& folder) { return NumberIn(folder / file); });
  };
  return std::min({lowest("memory", "memory.limit_in_bytes"), lowest("", "memory.max"),
                   lowest("", "memory.high")});
}

int64_t CgroupCores() {
  const auto in_version_1 = [](const Path& folder) {
    return CoresFor(NumberIn(folder / "cpu.cfs_quota_us"), NumberIn(folder / "cpu.cfs_period_us"));
  };
  const auto in_version_2 = [](const Path& folder) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder / "cpu.max") >> quota >> period;
    return CoresFor(quota, period);
  };
  return std::min(LowestLimit("cpu", in_version_1), LowestLimit("", in_version_2));
}

}  // namespace hashery
