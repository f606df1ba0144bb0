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
#include <random>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "client/formats/arrays/values.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr int kMostGuessedFields = 10;

// Values are alike if they agree in sign, in being whole, and within a factor of two.
constexpr int kSizes = 14, kKinds = 4 * kSizes + 2;

int KindOf(double value) {
  if (value == 0 || !std::isfinite(value)) return value == 0 ? kKinds - 2 : kKinds - 1;
  const int size = std::clamp(std::ilogb(value) + 4, 0, kSizes - 1);
  return 4 * size + (value < 0 ? 2 : 0) + (value == std::floor(value) ? 1 : 0);
}

struct SampledValue {
  int64_t index;  // Among the file's values.
  double value;
  int kind = KindOf(value);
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
  for (const auto& [index, value, kind] : sample) {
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

// The low half of a float32 is noise, so as a float16 it is of any size, or else one of a few
// patterns. And two float16 that are read as one float32 are often huge or tiny.
bool ArePairsOfFloat16(const ValueSample& sample) {
  constexpr int64_t kFewestToTell = 24;
  std::set<uint16_t> low_halves;
  int64_t extreme = 0;
  for (const auto& [index, value, kind] : sample) {
    const auto single = static_cast<float>(value);
    low_halves.insert(Load<uint16_t>(&single));
    extreme += value != 0 && (std::abs(value) < 1e-4 || std::abs(value) > 1e7) ? 1 : 0;
  }
  const int64_t unusual = std::ranges::count_if(low_halves, [](const uint16_t& bits) {
    const double size = std::abs(LoadNumber(DType::kFloat16, reinterpret_cast<const char*>(&bits)));
    return size != 0 && !(size > 1e-3 && size < 1e3);
  });
  return std::ssize(low_halves) >= kFewestToTell && unusual * 20 < std::ssize(low_halves) &&
         extreme * 50 > std::ssize(sample);
}

// Read as floats, integers and floats of the other byte order are often all but zero. A packed
// colour is too, so only the position counts.
bool AreNoFloats(const ValueSample& sample, int fields) {
  const auto is_tiny = [fields](const SampledValue& each) {
    return each.index % fields < 3 && each.value != 0 && std::abs(each.value) < 1e-25;
  };
  return std::ranges::count_if(sample, is_tiny) * 4 * fields > std::ssize(sample);
}

// The bits that code each value's kind from the kinds seen so far in its group. The values are
// dealt out to `groups` in turn, `run` at a time, as if `shift` others came before them.
double BitsToCode(const ValueSample& sample, int groups, int64_t run = 1, int64_t shift = 0) {
  std::array<double, kKinds> shares{};
  for (const SampledValue& each : sample)
    shares[each.kind] += 1.0 / static_cast<double>(sample.size());
  std::vector<std::array<int, kKinds>> seen(groups);
  std::vector<int> lengths(groups);
  double bits = 0;
  for (const auto& [index, value, kind] : sample) {
    const int64_t group = (index + shift) / run % groups;
    bits -= std::log2((seen[group][kind]++ + shares[kind]) / ++lengths[group]);
  }
  return bits;
}

// The bits by which one layout must beat another to be clearly better.
double Margin(const ValueSample& sample, double bits_a_value = 0.05) {
  return 20 + bits_a_value * static_cast<double>(sample.size());
}

// Whether the values fit these columns better than they do in any of many random orders.
bool IsBeyondChance(ValueSample sample, int fields) {
  constexpr int kShuffles = 500;
  const double bits = BitsToCode(sample, fields);
  std::mt19937 random(0);
  for (int i = 0; i < kShuffles; ++i) {
    std::ranges::shuffle(sample, random);
    for (int64_t index = 0; SampledValue & each : sample) each.index = index++;
    if (BitsToCode(sample, fields) < bits + 1e-6) return false;
  }
  return true;
}

// The values to a point that fit the file clearly better than `usual`, or else that.
int LikeliestFields(const ValueSample& sample, int64_t count, int usual) {
  constexpr int64_t kFewValues = 128;
  // A few values cannot gain a whole margin. Less will do if the usual layout is itself in doubt.
  const auto is_negative_intensity = [usual](const SampledValue& each) {
    return each.index % usual == 3 && each.value < 0;
  };
  const bool is_in_doubt =
      count <= kFewValues && std::ranges::any_of(sample, is_negative_intensity);
  std::array<double, kMostGuessedFields + 1> bits{};
  for (const int fields : {1, usual}) bits[fields] = BitsToCode(sample, fields);
  int best = usual;
  const auto wins = [&](int fields, double margin) {
    return std::ranges::all_of(std::array{1, usual, best}, [&](int other) {
      // Lasers that fire by turns make every other point alike, so a multiple must gain far more.
      const bool is_multiple = other > 1 && fields % other == 0;
      return bits[other] - bits[fields] > (is_multiple ? Margin(sample, 0.55) : margin);
    });
  };
  for (int fields = 3; fields <= kMostGuessedFields; ++fields) {
    if (fields == usual || count % fields != 0) continue;
    bits[fields] = BitsToCode(sample, fields);
    if (wins(fields, Margin(sample)) ||
        (is_in_doubt && wins(fields, 0) && IsBeyondChance(sample, fields))) {
      best = fields;
    }
  }
  return best;
}

// Whether the file has all x, then all y, and so on. Its columns then explain nothing, while equal
// blocks do. Values that only drift through the file fit as well if the blocks' borders are moved.
bool IsPlanar(const ValueSample& sample, int64_t count, int fields) {
  // In a made-up ramp, the powers of two that divide the kinds can fall on those borders.
  if (std::ranges::is_sorted(sample, {}, &SampledValue::value)) return false;
  const double bits_without_columns = BitsToCode(sample, 1);
  if (bits_without_columns - BitsToCode(sample, fields) > Margin(sample)) return false;
  for (int planes = 3; planes <= kMostGuessedFields; ++planes) {
    const int64_t points = count / planes;
    if (points == 0 || count % planes != 0) continue;
    const double bits = BitsToCode(sample, planes, points);
    const double bits_if_moved = BitsToCode(sample, planes + 1, points, points / 2);
    if (std::min(bits_without_columns, bits_if_moved) - bits > Margin(sample)) return true;
  }
  return false;
}

// Checks what `options` leaves to convention.
absl::Status CheckLayout(ByteSource& file, const PointOptions& options, int fields) {
  if (options.fields && options.dtype) return absl::OkStatus();
  const DType assumed = options.dtype.value_or(DType::kFloat32);
  HASHERY_ASSIGN_OR_RETURN(ValueSample sample, SampleValues(file, assumed));
  DType dtype = assumed;
  if (!options.dtype && file.size() % 8 == 0 && AreHalvesOfFloat64(sample)) {
    dtype = DType::kFloat64;
  } else if (!options.dtype && ArePairsOfFloat16(sample)) {
    dtype = DType::kFloat16;
  }
  if (dtype != assumed) {
    HASHERY_ASSIGN_OR_RETURN(sample, SampleValues(file, dtype));
  }
  if (file.size() % ByteWidth(dtype) != 0) return absl::OkStatus();
  const int64_t count = file.size() / ByteWidth(dtype);
  const int likeliest = options.fields ? fields : LikeliestFields(sample, count, fields);
  if (dtype != assumed) {
    return InvalidArgument("its values look like ", likeliest, " ", Name(dtype),
                           " to a point, not float32; ", "pass --fields ", likeliest, " --dtype ",
                           Name(dtype), ", or --dtype float32 if ", "they are that",
                           dtype == DType::kFloat16 ? "; save 16-bit integers as .npy" : "");
  }
  if (!options.dtype && AreNoFloats(sample, likeliest)) {
    return InvalidArgument(
        "its values look like integers or big-endian floats; save them as .npy, ",
        "or pass --dtype float32 if they are little-endian float32");
  }
  if (IsPlanar(sample, count, likeliest)) {
    return InvalidArgument(
        "its values look like all x, then all y, and so on; save each point's values side by "
        "side, ",
        "or if they are so already, pass --fields ", likeliest, " --dtype ", Name(dtype));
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
  if (!IsFloat(dtype) || dtype == DType::kBfloat16) {
    return InvalidArgument("dtype: got ", Name(dtype), ", expected float16, float32 or float64");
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
