#include "client/formats/poses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/formats/clouds/pose_names.h"
#include "client/formats/text/csv_reader.h"
#include "client/formats/text/fields.h"
#include "client/formats/text/line_reader.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// Loose enough for numbers that were saved with three digits.
constexpr double kQuaternionTolerance = 0.02;

absl::Status UnknownHeader(const std::vector<std::string>& header) {
  return InvalidArgument("got the header ", ListNames(header), ", expected timestamp, tx, ty, tz, ",
                         "qx, qy, qz and qw, once each and in any order; rename its columns so");
}

// The fields of TUM's form, which a header may put in another order and among other fields.
absl::StatusOr<Fields> FieldsByName(const std::vector<std::string>& header, const Fields& named) {
  std::array<Fields, kTumValues + 1> by_value;
  for (const int field : named) by_value[TumValueNamed(header[field])].push_back(field);
  // A message's own stamp goes before the time that it was recorded at.
  if (Fields& times = by_value[kTime]; times.size() > 1) {
    std::erase_if(times, [&](int field) { return !absl::StrContains(header[field], "stamp"); });
  }
  // With w last and no name out of its usual place, those that are not known do no harm.
  bool is_usual = named.size() == kTumValues && !by_value[kQw].empty();
  for (int value = 0; is_usual && value < kTumValues; ++value) {
    is_usual = by_value[value].empty() || by_value[value] == Fields{named[value]};
  }
  if (is_usual) return named;
  // The time goes by many names, so it may be the one field that is left.
  if (by_value[kTime].empty() && named.size() == kTumValues) by_value[kTime] = by_value.back();
  Fields fields;
  for (int value = 0; value < kTumValues; ++value) {
    if (by_value[value].size() != 1) return UnknownHeader(header);
    fields.push_back(by_value[value].front());
  }
  return fields;
}

// A comment that does not name each field in turn is no header, but may still say that w is first.
absl::Status CheckRemarkAgrees(const std::vector<std::string>& remark) {
  const auto is_w_before_x = [](const std::string& a, const std::string& b) {
    const TumValue next = TumValueNamed(b);
    return TumValueNamed(a) == kQw && (next == kQx || next == kTx);
  };
  if (std::ranges::adjacent_find(remark, is_w_before_x) == remark.end()) return absl::OkStatus();
  return InvalidArgument("a comment puts w before x, but is no header; put a line above the poses ",
                         "that names each field and has their delimiter, as in ",
                         "\"timestamp tx ty tz qw qx qy qz\"");
}

// ROS splits a time into "sec" and "nanosec", or "secs" and "nsecs".
std::optional<int> NanosecondsAfter(const std::vector<std::string>& header, int time) {
  if (time + 1 >= std::ssize(header) ||
      !absl::StrContains(absl::AsciiStrToLower(header[time]), "sec"))
    return {};
  const std::string next = absl::AsciiStrToLower(header[time + 1]);
  if (absl::StrContains(next, "nsec") || absl::StrContains(next, "nanosec")) return time + 1;
  return std::nullopt;
}

// The fields to read, in the order of the form.
absl::StatusOr<Fields> ChooseFields(const CsvReader& reader) {
  const std::vector<std::string>& header = reader.header();
  Fields fields;
  int known = 0;
  bool has_w = false;
  for (int i = 0; i < reader.width(); ++i) {
    if (!header.empty() && header[i].empty()) continue;  // pandas' index.
    fields.push_back(i);
    const TumValue value = header.empty() ? kTumValues : TumValueNamed(header[i]);
    known += value < kTumValues ? 1 : 0;
    has_w = has_w || value == kQw;
  }
  // Neither a remark of eight words nor pandas' column numbers name anything.
  const bool has_names =
      reader.header_is_comment() ? known > 1 : !header.empty() && !IsNumber(header.back());
  if (has_names && (has_w || fields.size() == kTumValues)) {
    return FieldsByName(header, fields);
  }
  if (fields.size() == kTumValues) HASHERY_RETURN_IF_ERROR(CheckRemarkAgrees(reader.remark()));
  if (fields.size() % 4 == 0 && fields.size() <= 16) return fields;
  return InvalidArgument("line ", std::max(reader.first_record().number, reader.line_number()),
                         ": got ", fields.size(), fields.size() == 1 ? " field" : " fields",
                         ", expected 12 (KITTI), 8 (TUM), or a 4x4 matrix as 4 to a line or 16");
}

// TUM counts seconds, but many write a finer unit of the clock and do not say so.
absl::StatusOr<double> TicksOfTimes(const std::vector<double>& times,
                                    std::vector<std::string>& notes) {
  const auto [first, last] = std::ranges::minmax(times);
  if (last < 1e10) return 1.0;
  for (const absl::string_view unit : {"ms", "us", "ns"}) {
    const double ticks = *TicksInASecond(unit);
    // Nanoseconds since a sensor started can be as large, but would put the poses hours apart.
    const bool is_dense = (last - first) / ticks <= 60.0 * static_cast<double>(times.size());
    if (first < 1e9 * ticks || last >= 4e9 * ticks || (unit != "ns" && !is_dense)) continue;
    notes.push_back(absl::StrCat("took its times for ", unit, " since 1970"));
    return ticks;
  }
  return InvalidArgument("got the time ", last, ", which is too large for seconds; --time-unit ",
                         "says whether it is in s, ms, us or ns");
}

absl::StatusOr<Pose> FromTum(const std::vector<double>& values) {
  // The same as std::hypot, whose symbol would make the wheel need glibc 2.35. RHEL 9 has 2.34.
  const auto hypot = [](double a, double b) { return std::abs(std::complex(a, b)); };
  const double length = hypot(hypot(values[4], values[5]), hypot(values[6], values[7]));
  if (std::abs(length - 1) > kQuaternionTolerance) {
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
  HASHERY_RETURN_IF_ERROR(ValidatePose(pose));
  return pose;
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

absl::StatusOr<Trajectory> Read(const std::string& path, const PoseOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(auto file, InputFile::Open(path));
  const auto is_tum_name = [](absl::string_view name) { return TumValueNamed(name) == kQw; };
  const CsvOptions rules{.is_expected_name = is_tum_name, .is_trajectory = true};
  HASHERY_ASSIGN_OR_RETURN(CsvReader reader, CsvReader::Open(std::move(file), rules));
  if (reader.header().empty() && IsNumbering(reader.first_record())) {
    HASHERY_RETURN_IF_ERROR(reader.TakeFirstRecordAsHeader());
  }
  HASHERY_ASSIGN_OR_RETURN(Fields fields, ChooseFields(reader));
  const bool is_tum = fields.size() == kTumValues;
  const auto nanoseconds = is_tum ? NanosecondsAfter(reader.header(), fields[kTime]) : std::nullopt;
  if (nanoseconds) fields.push_back(*nanoseconds);
  Trajectory trajectory{.notes = reader.notes()};
  std::vector<double> values;
  for (;;) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, reader.Next());
    if (!more) break;
    HASHERY_RETURN_IF_ERROR(ReadValues(reader, fields, values));
    if (fields.size() == 4 && values.size() < 16) continue;
    HASHERY_ASSIGN_OR_RETURN(trajectory.poses.emplace_back(),
                             WithContext(is_tum ? FromTum(values) : FromMatrix(values),
                                         absl::StrCat("line ", reader.line_number())));
    if (is_tum)
      trajectory.times.push_back(values.front() + (nanoseconds ? values.back() / 1e9 : 0));
    values.clear();
  }
  if (values.size() == 12 && trajectory.poses.empty()) {
    HASHERY_ASSIGN_OR_RETURN(trajectory.poses.emplace_back(), FromMatrix(values));
  } else if (!values.empty()) {
    return InvalidArgument("cut short: the last matrix has ", values.size() / 4, " of its 4 rows");
  }
  if (trajectory.poses.empty()) return InvalidArgument("it holds no poses");
  if (!is_tum) return trajectory;

  std::optional<double> ticks = options.ticks_a_second;
  if (!ticks && !reader.header().empty()) ticks = TicksNamedIn(reader.header()[fields[kTime]]);
  if (!ticks) {
    HASHERY_ASSIGN_OR_RETURN(ticks, TicksOfTimes(trajectory.times, trajectory.notes));
  }
  for (double& time : trajectory.times) time /= *ticks;
  return trajectory;
}

absl::StatusOr<Pose> FindCalibration(const std::string& path) {
  HASHERY_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  for (WordReader lines(*file);;) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    // Its names in KITTI's odometry, object and tracking sets.
    const absl::string_view name = absl::StripSuffix(lines.words().front(), ":");
    if (name != "Tr" && name != "Tr_velo_to_cam" && name != "Tr_velo_cam") continue;
    std::vector<double> values;
    for (const absl::string_view word : std::span(lines.words()).subspan(1)) {
      if (!absl::SimpleAtod(word, &values.emplace_back())) return lines.Unexpected("12 numbers");
    }
    if (values.size() != 12 && values.size() != 16) return lines.Unexpected("12 numbers");
    return WithContext(FromMatrix(values), absl::StrCat("line ", lines.line_number()));
  }
  return InvalidArgument("it has no line \"Tr:\" with the 12 numbers of the lidar's pose in the ",
                         "camera's frame; KITTI has that in its download of calibration files");
}

}  // namespace

absl::StatusOr<Trajectory> ReadPoses(const std::string& path, const PoseOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(Trajectory trajectory,
                           WithContext(Read(path, options), DisplayName(path)));
  for (std::string& note : trajectory.notes) note = absl::StrCat(DisplayName(path), ": ", note);
  return trajectory;
}

absl::StatusOr<Pose> ReadCalibration(const std::string& path) {
  return WithContext(FindCalibration(path), DisplayName(path));
}

Pose LidarPose(const Pose& camera_pose, const Pose& calibration) {
  return Compose(Inverse(calibration), Compose(camera_pose, calibration));
}

}  // namespace hashery::formats
