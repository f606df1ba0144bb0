#pragma once

#include <cstdlib>
#include <filesystem>

namespace hashery {

// Where `proc`, `sys` and `dev` are, for the files that describe the machine. Tests describe
// another machine in a folder of their own.
inline std::filesystem::path SystemRoot() {
  const char* root = std::getenv("HASHERY_SYSTEM_ROOT");
  return root != nullptr ? root : "/";
}

}  // namespace hashery
