#include "client/formats/clouds/point_encoding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/formats/arrays/values.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/point_record.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// One value of a record in the file.
struct Field {
  enum class Kind : uint8_t { kNumber, kColorChannel, kPackedColor };

  std::string name;
  DType dtype;
  size_t array;
  int64_t element;
  Kind kind = Kind::kNumber;
};

// Types that PLY lacks become wider ones.
DType PortableType(DType dtype) {
  if (dtype == DType::kBool) return DType::kUint8;
  if (!PlyTypeName(dtype).empty()) return dtype;
  return IsFloat(dtype) ? DType::kFloat32 : DType::kFloat64;
}

std::vector<Field> ListFields(const CloudToWrite& cloud) {
  std::vector<Field> fields;
  for (int axis = 0; axis < 3; ++axis) {
    fields.push_back({PositionalName(axis), cloud.arrays[0].type.dtype, 0, axis});
  }
  for (size_t i = 1; i < cloud.arrays.size(); ++i) {
    if (std::ranges::count(cloud.colors, i) > 0) continue;
    const ArraySource& array = cloud.arrays[i];
    int64_t element = 0;
    for (std::string& name : ValueNames(array.name, EntryType(array.type))) {
      fields.push_back({std::move(name), PortableType(array.type.dtype), i, element++});
    }
  }
  return fields;
}

// Gives the normal the names that a format's readers look for: `prefix`, and then x, y and z.
void RenameNormal(absl::string_view prefix, std::vector<Field>& fields) {
  const auto named = [&fields](absl::string_view start, char end) {
    return std::ranges::find(fields, absl::StrCat(start, std::string(1, end)),
                             [](const Field& field) { return absl::AsciiStrToLower(field.name); });
  };
  const auto count = [&](absl::string_view start, absl::string_view ends) {
    return std::ranges::count_if(ends, [&](char end) { return named(start, end) != fields.end(); });
  };
  if (count(prefix, "xyz") > 0) return;
  for (const auto& [start, ends] : {std::pair("normal_", "xyz"),
                                    {"n", "xyz"},
                                    {"normal", "xyz"},
                                    {"normal_", "012"},
                                    {"normals_", "012"}}) {
    if (count(start, ends) < 3) continue;
    for (int axis = 0; axis < 3; ++axis) {
      named(start, ends[axis])->name = absl::StrCat(prefix, PositionalName(axis));
    }
    return;
  }
}

// Some rows of each array.
class Rows {
 public:
  explicit Rows(const CloudToWrite& cloud) : cloud_(cloud), slices_(cloud.arrays.size()) {
    for (const ArraySource& array : cloud.arrays) strides_.push_back(EntryType(array.type).bytes());
  }

  absl::Status Load(int64_t first, int64_t count) {
    for (size_t i = 0; i < slices_.size(); ++i) {
      slices_[i].resize(count * strides_[i]);
      HASHERY_RETURN_IF_ERROR(cloud_.arrays[i].bytes->ReadAt(first * strides_[i], slices_[i]));
    }
    return absl::OkStatus();
  }

  // Writes a value of the field's type.
  void Encode(const Field& field, int64_t row, char* out) const {
    const DType dtype = cloud_.arrays[field.array].type.dtype;
    if (field.kind == Field::Kind::kColorChannel) {
      Store(Channel(field.array, row), out);
    } else if (field.kind == Field::Kind::kPackedColor) {
      uint32_t packed = 0;
      for (const size_t array : cloud_.colors) packed = packed << 8 | Channel(array, row);
      Store(packed, out);
    } else if (const char* in = At(field.array, row) + field.element * ByteWidth(dtype);
               IsFloat(field.dtype)) {
      StoreFloat(LoadNumber(dtype, in), field.dtype, out);
    } else {
      std::memcpy(out, in, ByteWidth(dtype));
    }
  }

 private:
  const char* At(size_t array, int64_t row) const { return &slices_[array][row * strides_[array]]; }

  uint8_t Channel(size_t array, int64_t row) const {
    const double value =
        LoadNumber(cloud_.arrays[array].type.dtype, At(array, row)) * 255 / cloud_.color_max;
    return value > 0 ? static_cast<uint8_t>(std::round(std::min(value, 255.0))) : 0;
  }

  const CloudToWrite& cloud_;
  std::vector<std::string> slices_;
  std::vector<int64_t> strides_;
};

absl::Status WriteRecords(const OutputFile& file, const CloudToWrite& cloud,
                          const std::vector<Field>& fields, bool as_text) {
  const int64_t length = cloud.arrays[0].type.shape.front();
  const int64_t step = std::max<int64_t>(kCopyBytes / (8 * std::ssize(fields)), 1);
  Rows rows(cloud);
  for (int64_t first = 0; first < length; first += step) {
    const int64_t count = std::min(step, length - first);
    HASHERY_RETURN_IF_ERROR(rows.Load(first, count));
    std::string records;
    for (int64_t row = 0; row < count; ++row) {
      for (const Field& field : fields) {
        std::array<char, 8> value{};
        rows.Encode(field, row, value.data());
        if (as_text) {
          AppendValue(field.dtype, value.data(), records);
          records += &field == &fields.back() ? '\n' : ' ';
        } else {
          records.append(value.data(), ByteWidth(field.dtype));
        }
      }
    }
    HASHERY_RETURN_IF_ERROR(file.Write(records));
  }
  return absl::OkStatus();
}

// Whether float32 keeps a thousandth, and a millionth of the extent. Each axis is taken by itself,
// since degrees of longitude may go with metres of height.
bool FitsFloat32(const Bounds& bounds) {
  for (int axis = 0; axis < 3 && !bounds.empty(); ++axis) {
    const double extent = std::max(bounds.max[axis] - bounds.min[axis], 1.0);
    const double reach = std::max(-bounds.min[axis], bounds.max[axis]);
    if (reach >= 16384 || reach > 16 * extent) return false;
  }
  return true;
}

}  // namespace

std::vector<std::string> ValueNames(const std::string& name, const TensorType& entry) {
  if (entry.shape.empty()) return {name};
  std::vector<std::string> names;
  for (int64_t i = 0; i < entry.elements(); ++i) names.push_back(absl::StrCat(name, "_", i));
  return names;
}

absl::Status WritePly(const OutputFile& file, const CloudToWrite& cloud) {
  std::vector<Field> fields = ListFields(cloud);
  RenameNormal("n", fields);
  for (const size_t array : cloud.colors) {
    fields.push_back(
        {cloud.arrays[array].name, DType::kUint8, array, 0, Field::Kind::kColorChannel});
  }
  std::string header = absl::StrCat("ply\nformat binary_little_endian 1.0\nelement vertex ",
                                    cloud.arrays[0].type.shape.front(), "\n");
  for (const Field& field : fields) {
    absl::StrAppend(&header, "property ", PlyTypeName(field.dtype), " ", field.name, "\n");
  }
  HASHERY_RETURN_IF_ERROR(file.Write(header + "end_header\n"));
  return WriteRecords(file, cloud, fields, /*as_text=*/false);
}

absl::Status WritePcd(const OutputFile& file, const CloudToWrite& cloud) {
  std::vector<Field> fields = ListFields(cloud);
  RenameNormal("normal_", fields);
  // Open3D reads a binary float64 as zero, so positions that need one are written as text.
  const bool as_text = fields[0].dtype == DType::kFloat64 && !FitsFloat32(cloud.bounds);
  for (Field& field : fields) {
    // PCL's point types take these only as float32.
    if ((field.array == 0 && !as_text) || field.name == "intensity" || field.name == "curvature" ||
        absl::StartsWith(field.name, "normal_")) {
      field.dtype = DType::kFloat32;
    }
  }
  if (!cloud.colors.empty()) {
    fields.push_back({"rgb", DType::kUint32, cloud.colors[0], 0, Field::Kind::kPackedColor});
  }
  std::string names, sizes, types, counts;
  for (const Field& field : fields) {
    absl::StrAppend(&names, " ", field.name);
    absl::StrAppend(&sizes, " ", ByteWidth(field.dtype));
    types += {' ', PcdTypeLetter(field.dtype)};
    counts += " 1";
  }
  const int64_t length = cloud.arrays[0].type.shape.front();
  HASHERY_RETURN_IF_ERROR(
      file.Write(absl::StrCat("# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\nFIELDS",
                              names, "\nSIZE", sizes, "\nTYPE", types, "\nCOUNT", counts,
                              "\nWIDTH ", length, "\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS ",
                              length, "\nDATA ", as_text ? "ascii\n" : "binary\n")));
  return WriteRecords(file, cloud, fields, as_text);
}

}  // namespace hashery::formats
