#pragma once

#include <vector>

#include "absl/status/status.h"
#include "client/formats/bytes/output_file.h"
#include "engine/core/tensor.h"

// Arrays of one length as CSV, a record to a line. With `hex`, the first array holds keys that are
// written as hex_keys.h says, after "0x": a spreadsheet takes 000001e5 for a number.

namespace hashery::formats {

// An array of vectors becomes the fields name[0], name[1] and so on.
absl::Status WriteCsvHeader(const OutputFile& file, const std::vector<ColumnView>& arrays,
                            bool hex);
absl::Status WriteCsvRecords(const OutputFile& file, const std::vector<ColumnView>& arrays,
                             bool hex);

// Whether any of these is an integer with more digits than the 15 that a spreadsheet keeps.
bool HasLongIntegers(const TensorView& values);

}  // namespace hashery::formats
