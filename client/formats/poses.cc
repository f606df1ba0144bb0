#include "client/formats/poses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/formats/csv_reader.h"
#include "client/formats/field_names.h"
#include "client/formats/file_format.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// Loose enough for numbers that were saved with three digits.
constexpr double kTolerance = 0.01;

// For each value of TUM's form, the names that a header may give it.
constexpr std::array<std::array<absl::string_view, 3>, 8> kTumNames = {{{"timestamp", "time", "t"},
                                                                        {"tx", "x", "px"},
                                                                        {"ty", "y", "py"},
                                                                        {"tz", "z", "pz"},
                                                                        {"qx", "qx", "qx"},
                                                                        {"qy", "qy", "qy"},
                                                                        {"qz", "qz", "qz"},
                                                                        {"qw", "qw", "w"}}};

// The position in TUM's form that a name such as "q_W" or "x (m)" stands for, or 8.
int TumPosition(absl::string_view name) {
  std::string plain = absl::AsciiStrToLower(name.substr(0, name.find_first_of("[(")));
  std::erase_if(plain, [](char c) { return !absl::ascii_isalpha(c); });
  // EuRoC's, such as p_RS_R_x and q_RS_w.
  if (plain.size() > 2 && plain.substr(1, 2) == "rs") plain = {plain.front(), plain.back()};
  const auto has_it = [&](const auto& names) { return std::ranges::count(names, plain) > 0; };
  return static_cast<int>(std::ranges::find_if(kTumNames, has_it) - kTumNames.begin());
}

// The fields in the order of the form. A header may put TUM's in another, as with w first.
absl::StatusOr<Fields> OrderFields(const CsvReader& reader) {
  Fields fields(reader.width());
  for (int i = 0; i < reader.width(); ++i) fields[i] = i;
  if (reader.width() != 8 || reader.header().empty()) return fields;
  const auto position = [&](int field) { return TumPosition(reader.header()[field]); };
  const auto fits = [&](int i) { return position(fields[i]) == i || position(fields[i]) == 8; };
  if (std::ranges::all_of(fields, fits)) return fields;
  // The time goes by many names, so it is the one that is left.
  std::ranges::sort(fields, {}, [&](int field) { return position(field) % 8; });
  for (int i = 0; i < 8; ++i) {
    if (position(fields[i]) % 8 != i) {
      return InvalidArgument("got the header ", ListNames(reader.header()),
                             ", expected timestamp, tx, ty, tz, qx, qy, qz and qw");
    }
  }
  return fields;
}

absl::StatusOr<Pose> FromTum(const std::vector<double>& values) {
  const double length =
      std::hypot(std::hypot(values[4], values[5]), std::hypot(values[6], values[7]));
  if (std::abs(length - 1) > kTolerance) {
    return InvalidArgument("got a quaternion of length ", length,
                           ", expected 1; the order is timestamp tx ty tz qx qy qz qw");
  }
  const double x = values[4] / length, y = values[5] / length;
  const double z = values[6] / length, w = values[7] / length;
  // clang-format off
  return Pose{1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), values[1],
              2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), values[2],
              2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), values[3]};
  // clang-format on
}

// From 12 values or 16.
absl::StatusOr<Pose> FromMatrix(const std::vector<double>& values) {
  for (size_t i = 12; i < values.size(); ++i) {
    if (std::abs(values[i] - (i == 15 ? 1 : 0)) <= 1e-6) continue;
    return InvalidArgument("got the last row ", absl::StrJoin(&values[12], &values[12] + 4, " "),
                           ", expected 0 0 0 1; is the matrix transposed?");
  }
  Pose pose;
  std::copy_n(values.begin(), pose.size(), pose.begin());
  return pose;
}

bool IsRigid(const Pose& pose) {
  for (int a = 0; a < 12; a += 4) {
    for (int b = a; b < 12; b += 4) {
      const double dot = pose[a] * pose[b] + pose[a + 1] * pose[b + 1] + pose[a + 2] * pose[b + 2];
      if (!(std::abs(dot - (a == b ? 1 : 0)) <= kTolerance)) return false;
    }
  }
  return true;
}

absl::Status ReadValues(CsvReader& reader, const Fields& fields, std::vector<double>& values) {
  for (const int field : fields) {
    double& value = values.emplace_back();
    HASHERY_RETURN_IF_ERROR(
        reader.ReadField(field, DType::kFloat64, 1, reinterpret_cast<char*>(&value)));
    if (!std::isfinite(value)) {
      return reader.AtField(field, InvalidArgument("got ", value, ", expected a finite number"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Trajectory> Read(const std::string& path) {
  HASHERY_ASSIGN_OR_RETURN(auto file, InputFile::Open(path));
  const auto is_tum_name = [](absl::string_view name) { return TumPosition(name) == 7; };
  HASHERY_ASSIGN_OR_RETURN(CsvReader reader, CsvReader::Open(std::move(file), is_tum_name));
  const int width = reader.width();
  if (!reader.first_record().fields.empty() && width != 4 && width != 8 && width != 12 &&
      width != 16) {
    return InvalidArgument("line ", reader.first_record().number, ": got ", width,
                           width == 1 ? " field" : " fields", ", expected 12 (KITTI), 8 (TUM), ",
                           "or a 4x4 matrix as 4 to a line or 16");
  }
  HASHERY_ASSIGN_OR_RETURN(const Fields fields, OrderFields(reader));
  Trajectory trajectory{.notes = reader.notes()};
  std::vector<double> values;
  for (;;) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, reader.Next());
    if (!more) break;
    HASHERY_RETURN_IF_ERROR(ReadValues(reader, fields, values));
    if (width == 4 && values.size() < 16) continue;
    HASHERY_ASSIGN_OR_RETURN(trajectory.poses.emplace_back(),
                             WithContext(width == 8 ? FromTum(values) : FromMatrix(values),
                                         absl::StrCat("line ", reader.line_number())));
    if (width == 8) trajectory.times.push_back(values.front());
    values.clear();
  }
  if (values.size() == 12 && trajectory.poses.empty()) {
    HASHERY_ASSIGN_OR_RETURN(trajectory.poses.emplace_back(), FromMatrix(values));
  } else if (!values.empty()) {
    return InvalidArgument("cut short: the last matrix has ", values.size() / 4, " of its 4 rows");
  }
  if (trajectory.poses.empty()) return InvalidArgument("it holds no poses");
  const auto& poses = trajectory.poses;
  if (const auto bent = std::ranges::find_if_not(poses, IsRigid); bent != poses.end()) {
    trajectory.notes.push_back(absl::StrCat("pose ", bent - poses.begin() + 1,
                                            " scales or shears; a matrix is read row by row"));
  }
  return trajectory;
}

}  // namespace

absl::StatusOr<Trajectory> ReadPoses(const std::string& path) {
  HASHERY_ASSIGN_OR_RETURN(Trajectory trajectory, WithContext(Read(path), DisplayName(path)));
  for (std::string& note : trajectory.notes) note = absl::StrCat(DisplayName(path), ": ", note);
  return trajectory;
}

}  // namespace hashery::formats
