#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

struct WriteOptions {
  // In CSV, writes the keys, which come first, in hex.
  bool hex = false;
};

// Writes named arrays as .npz or .csv, by the extension; "-" is CSV on standard output. A file
// appears whole or not at all. For CSV the arrays have one length, and an array of vectors becomes
// the fields name[0], name[1] and so on.
absl::Status WriteArrays(const std::string& path, const std::vector<ColumnView>& arrays,
                         const WriteOptions& options = {});

}  // namespace hashery::formats
