#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The fields of a file: the columns of text, the arrays of an archive or the values of a point.

namespace hashery::formats {

// Positions among a file's fields.
using Fields = std::vector<int>;

// Names for a message: quoted, and cut short if there are many.
std::string ListNames(const std::vector<std::string>& names);
// A count for a message, such as "13,079".
std::string Grouped(uint64_t count);

}  // namespace hashery::formats
