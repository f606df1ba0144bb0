// A raw file is nothing but floats, so its layout is by convention: KITTI's four to a point, or the
// five of nuScenes' .pcd.bin. Other data sets use the same extension for other layouts, and those
// are refused where the values show it.
//
// A column holds values that are alike: all colours, or all heights. So the right number of columns
// is the one under which knowing a value's column says most about the value. That is measured as
// the bits it takes to code a sample, which charges for columns that explain nothing.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "client/formats/arrays/values.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr int kMostGuessedFields = 10;

struct SampledValue {
  int64_t index;  // Among the file's values.
  double value;
};

using ValueSample = std::vector<SampledValue>;

// Runs of values from all over the file, or all of a small one.
absl::StatusOr<ValueSample> SampleValues(ByteSource& file, DType dtype) {
  constexpr int64_t kRuns = 16, kRunValues = 1024;
  const int64_t width = ByteWidth(dtype), count = file.size() / width;
  ValueSample sample;
  for (int64_t first = 0; first < count; first += std::max(count / kRuns, kRunValues)) {
    HASHERY_ASSIGN_OR_RETURN(const std::string run,
                             file.ReadUpTo(first * width, kRunValues * width));
    for (int64_t i = 0; i < std::ssize(run) / width; ++i) {
      sample.push_back({first + i, LoadNumber(dtype, &run[i * width])});
    }
  }
  return sample;
}

// Read as float32, the high half of a float64 of any usual size is near 1. The low half is noise,
// which is often huge, or zero for a number of few digits.
bool AreHalvesOfFloat64(const ValueSample& sample) {
  int64_t huge = 0, zero = 0, lows = 0, high_zero = 0;
  for (const auto& [index, value] : sample) {
    const double size = std::abs(value);
    if (index % 2 == 0) {
      ++lows;
      huge += size > 1e15 ? 1 : 0;
      zero += size == 0 ? 1 : 0;
    } else if (size == 0) {
      ++high_zero;
    } else if (size < 1e-5 || size > 1e5) {
      return false;
    }
  }
  return huge * 50 > lows || (zero == lows && lows - high_zero >= 6);
}

// Read as floats, integers and floats of the other byte order are often all but zero. A packed
// colour is too, so only the position counts.
bool AreNoFloats(const ValueSample& sample, int fields) {
  const auto is_tiny = [fields](const SampledValue& each) {
    return each.index % fields < 3 && each.value != 0 && std::abs(each.value) < 1e-25;
  };
  return std::ranges::count_if(sample, is_tiny) * 4 * fields > std::ssize(sample);
}

// Values are alike if they agree in sign, in being whole, and within a factor of two.
constexpr int kSizes = 14, kKinds = 4 * kSizes + 2;

int KindOf(double value) {
  if (value == 0 || !std::isfinite(value)) return value == 0 ? kKinds - 2 : kKinds - 1;
  const int size = std::clamp(std::ilogb(value) + 4, 0, kSizes - 1);
  return 4 * size + (value < 0 ? 2 : 0) + (value == std::floor(value) ? 1 : 0);
}

// The bits that code each value's kind from the kinds seen so far in its column.
double BitsToCode(const ValueSample& sample, const std::vector<int>& kinds, int columns) {
  std::array<double, kKinds> shares{};
  for (const int kind : kinds) shares[kind] += 1.0 / static_cast<double>(kinds.size());
  std::vector<std::array<int, kKinds>> seen(columns);
  std::vector<int> lengths(columns);
  double bits = 0;
  for (size_t i = 0; i < sample.size(); ++i) {
    const int64_t column = sample[i].index % columns;
    bits -= std::log2((seen[column][kinds[i]]++ + shares[kinds[i]]) / ++lengths[column]);
  }
  return bits;
}

// The values to a point that fit the file clearly better than `usual`, or else that.
int LikeliestFields(const ValueSample& sample, int64_t count, int usual) {
  std::vector<int> kinds(sample.size());
  std::ranges::transform(sample, kinds.begin(), KindOf, &SampledValue::value);
  std::array<double, kMostGuessedFields + 1> bits{};
  for (const int fields : {1, usual}) bits[fields] = BitsToCode(sample, kinds, fields);
  const auto beats = [&](int fields, int other) {
    // Lasers that fire by turns make every other point alike, so a multiple must gain far more.
    const double bits_a_value = other > 1 && fields % other == 0 ? 0.55 : 0.05;
    return bits[other] - bits[fields] > 20 + bits_a_value * static_cast<double>(sample.size());
  };
  int best = usual;
  for (int fields = 3; fields <= kMostGuessedFields; ++fields) {
    if (fields == usual || count % fields != 0) continue;
    bits[fields] = BitsToCode(sample, kinds, fields);
    if (beats(fields, 1) && beats(fields, usual) && beats(fields, best)) best = fields;
  }
  return best;
}

// Checks what `options` leaves to convention.
absl::Status CheckLayout(ByteSource& file, const PointOptions& options, int fields) {
  if (options.fields && options.dtype) return absl::OkStatus();
  DType dtype = options.dtype.value_or(DType::kFloat32);
  HASHERY_ASSIGN_OR_RETURN(ValueSample sample, SampleValues(file, dtype));
  const bool is_wider = !options.dtype && file.size() % 8 == 0 && AreHalvesOfFloat64(sample);
  if (is_wider) {
    dtype = DType::kFloat64;
    HASHERY_ASSIGN_OR_RETURN(sample, SampleValues(file, dtype));
  }
  if (file.size() % ByteWidth(dtype) != 0) return absl::OkStatus();
  const int likeliest =
      options.fields ? fields : LikeliestFields(sample, file.size() / ByteWidth(dtype), fields);
  if (is_wider) {
    return InvalidArgument("its values look like ", likeliest, " float64 to a point, not float32; ",
                           "pass --fields ", likeliest, " --dtype float64, or --dtype float32 if ",
                           "they are that");
  }
  if (!options.dtype && AreNoFloats(sample, likeliest)) {
    return InvalidArgument(
        "its values look like integers or big-endian floats; save them as .npy, ",
        "or pass --dtype float32 if they are little-endian float32");
  }
  if (likeliest == fields) return absl::OkStatus();
  return InvalidArgument("its values look like ", likeliest, " ", Name(dtype), " to a point, not ",
                         fields, "; pass --fields ", likeliest, ", or --fields ", fields,
                         " if that is right");
}

}  // namespace

absl::StatusOr<OpenedPoints> OpenRawPoints(std::unique_ptr<ByteSource> file, absl::string_view path,
                                           const PointOptions& options) {
  const bool is_nuscenes = absl::EndsWithIgnoreCase(path, ".pcd.bin");
  const int fields = options.fields.value_or(is_nuscenes ? 5 : 4);
  if (fields < 1 || fields > kMaxPointFields) {
    return InvalidArgument("fields: got ", fields, ", expected 1 to ", kMaxPointFields);
  }
  const DType dtype = options.dtype.value_or(DType::kFloat32);
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    return InvalidArgument("dtype: got ", Name(dtype), ", expected float32 or float64");
  }
  HASHERY_RETURN_IF_ERROR(CheckLayout(*file, options, fields));
  auto array = ArrayReader::OpenRaw(std::move(file), {dtype, {fields}});
  if (!array.ok()) {
    return InvalidArgument(array.status().message(), "; --fields sets the floats to a point");
  }
  HASHERY_ASSIGN_OR_RETURN(OpenedPoints opened, OpenArrayPoints(*std::move(array)));
  if (fields >= 4) opened.columns[3] = "intensity";
  if (fields == 5 && is_nuscenes) opened.columns[4] = "ring";
  return opened;
}

}  // namespace hashery::formats
