#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

// The bytes of small point files, for tests and as seeds for fuzzing.

namespace hashery::formats {

// x, y, z, intensity, red, green and blue. Every format holds them exactly.
std::vector<std::array<double, 7>> FixturePoints(int count);

// `format` is as in the header. There are faces before the vertices, and edges after them.
std::string PlyFixture(absl::string_view format, int count);
// `data` is as in the header. There is padding, and the colour is packed.
std::string PcdFixture(absl::string_view data, int count);
// Each record has three extra bytes, and the classification 9.
std::string LasFixture(int minor_version, int point_format, int count);
// The same, compressed by LASzip in chunks of 50 points.
std::string LazFixture(int minor_version, int point_format, int count);
// Any LAS file, compressed so.
std::string Laz(const std::string& las);

}  // namespace hashery::formats
