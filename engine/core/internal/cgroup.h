#pragma once

#include <cstdint>
#include <filesystem>

// The lowest limits of this process's cgroup and those above it. Each is INT64_MAX if none is set.

namespace hashery {

// Where `proc`, `sys` and `dev` are, for the files that describe the machine. Tests describe
// another machine in a folder of their own.
std::filesystem::path SystemRoot();

int64_t CgroupMemoryBytes();
// The quota of CPU time, rounded up to whole cores.
int64_t CgroupCores();

}  // namespace hashery
