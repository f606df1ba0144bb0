#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/grid_spec.h"

// What the readers of LAS 1.0 to 1.5 and of LAZ share.

namespace hashery::formats {

// What is kept of a point record.
struct LasPoint {
  std::array<int32_t, 3> position{};
  uint16_t intensity = 0;
  std::array<uint16_t, 3> color{};
  uint8_t classification = 0;
  bool is_withheld = false;
};

struct LasHeader {
  int point_format = 0;  // 0 to 10.
  int64_t record_bytes = 0;
  int64_t count = 0;
  int64_t points_begin = 0;
  int64_t points_end = 0;  // Where the next part of the file starts, or its size.
  Position scale{};
  Position offset{};
  bool is_compressed = false;
  std::string compression;  // LASzip's variable length record.
  std::vector<std::string> notes;

  // The formats from 6 on, whose classification has a byte of its own.
  bool is_extended() const { return point_format >= 6; }
  // Where the colour is in a record, or 0.
  int color_offset() const;
  // Of a point: x, y, z, intensity, the colour if there is one, and classification.
  TensorType point_type() const { return {DType::kFloat64, {color_offset() == 0 ? 5 : 8}}; }
  // Writes a point of that type, and moves `out` past it. A withheld one has NaN for its position.
  void Put(const LasPoint& point, char*& out) const;
};

// Also checks that the variable length records, before the points and after, are whole.
absl::StatusOr<LasHeader> ReadLasHeader(ByteSource& file);

// The points of a LAZ file, through LASzip. That library trusts a file's sizes and reads past much
// damage, so the sizes are checked first, and so is the place where its reading ends.
absl::StatusOr<std::unique_ptr<PointSource>> OpenLaz(std::unique_ptr<ByteSource> file,
                                                     const LasHeader& header);

}  // namespace hashery::formats
