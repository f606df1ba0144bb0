#pragma once

#include <string>
#include <vector>

// The options of the calls on a session as a whole.

namespace hashery {

struct CreateOptions {
  // Opens a table that exists with the same key and columns, or a grid with the same voxel size,
  // origin and features. It must also agree in each option that the spec sets to other than its
  // default, but for the capacity.
  bool exist_ok = false;
  // With exist_ok: further fields of the spec in which it must agree, such as "durability".
  std::vector<std::string> required_options;
};

struct OpenOptions {
  // Holds the handle to the session that has the name now. Once another has it, calls give
  // kAborted.
  bool pin = false;
};

struct RenameOptions {
  // Deletes a session that has the new name, in the same step.
  bool replace = false;
};

}  // namespace hashery
