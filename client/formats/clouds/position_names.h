#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/text/fields.h"

// Decides, by their names, which of a file's fields hold the position.

namespace hashery::formats {

// The fields of x, y and z, in that order: those that are `chosen`, or else those whose names say
// so. A flat cloud has fewer than three, and a file whose names do not tell has none.
absl::StatusOr<Fields> FindPosition(const std::vector<std::string>& names,
                                    const std::vector<std::string>& chosen);

// The first three fields, if their names differ only in counting up, as px, py, pz and V1, V2, V3
// do, and no others could be the position. Otherwise none.
Fields FindCountedNames(const std::vector<std::string>& names);

// The refusal of a file whose position was not found.
absl::Status NoPosition(const std::vector<std::string>& names);

// The name that --xyz knows any field by, from its position from 0.
std::string FieldName(int64_t position);

}  // namespace hashery::formats
