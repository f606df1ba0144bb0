#include "client/formats/top_view.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/picture/canvas.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// In pixels.
constexpr int kLongestSide = 1520;
constexpr int kLeastWidth = 880;
constexpr int kMargin = 40;
constexpr int kFooter = 84;
constexpr int kBarHeight = 10;
constexpr int kLegendWidth = 300;

// Points are drawn this many times finer, and averaged.
constexpr int kFineness = 2;

constexpr Color kBackground = {13, 17, 28};
constexpr Color kFooterColor = {22, 27, 41};
constexpr Color kInk = {214, 220, 232};

// Lightness rises evenly, so heights keep their order in grey and for colour-blind readers.
Color HeightColor(double share) {
  constexpr std::array<Color, 6> kRamp = {{{62, 78, 178},
                                           {44, 120, 196},
                                           {28, 160, 176},
                                           {62, 194, 138},
                                           {158, 218, 84},
                                           {253, 236, 80}}};
  const double place = std::clamp(share, 0.0, 1.0) * (kRamp.size() - 1);
  const size_t stop = std::min(static_cast<size_t>(place), kRamp.size() - 2);
  return Mix(kRamp[stop], kRamp[stop + 1], place - static_cast<double>(stop));
}

// Heights at kFineness samples to a pixel, from the top left.
struct Relief {
  int width = 0;
  int height = 0;
  double scale = 1;  // Pixels to a unit.
  std::vector<float> heights;

  float at(int x, int y) const {
    const bool is_inside = x >= 0 && x < width && y >= 0 && y < height;
    return is_inside ? heights[y * width + x] : HeightMap::kNoHeight;
  }
};

// Spreads each sample over the square of `side` to its right and below, doubling its reach.
void SpreadSamples(Relief& relief, int side) {
  for (const bool across : {true, false}) {
    for (int reach = 1; reach < side; reach *= 2) {
      const int step = std::min(reach, side - reach);
      for (int y = relief.height - 1; y >= 0; --y) {
        for (int x = relief.width - 1; x >= 0; --x) {
          float& height = relief.heights[y * relief.width + x];
          height = std::max(height, across ? relief.at(x - step, y) : relief.at(x, y - step));
        }
      }
    }
  }
}

Relief Project(const HeightMap& map, double point_size) {
  if (map.count() == 0) return {.height = kFineness * kFooter};
  const Bounds& bounds = map.bounds();
  const double across = bounds.max[0] - bounds.min[0], down = bounds.max[1] - bounds.min[1];
  const double extent = std::max(across, down) + point_size;
  const double scale = kLongestSide / (extent > 1e-9 ? extent : 1);
  const double fine = scale * kFineness;
  // Few points get larger dots.
  const double dot = std::clamp(500 / std::sqrt(static_cast<double>(map.count())), 1.5, 10.0);
  const int side = static_cast<int>(std::ceil(std::max(point_size * fine, dot * kFineness)));
  Relief relief{static_cast<int>(across * fine) + side, static_cast<int>(down * fine) + side,
                scale};
  relief.heights.assign(size_t{1} * relief.width * relief.height, HeightMap::kNoHeight);
  map.ForEach([&](double x, double y, float z) {
    const auto column = static_cast<int>(std::clamp(x - bounds.min[0], 0.0, across) * fine);
    const auto row = static_cast<int>(std::clamp(bounds.max[1] - y, 0.0, down) * fine);
    float& height = relief.heights[row * relief.width + column];
    height = std::max(height, z);
  });
  SpreadSamples(relief, side);
  return relief;
}

// The heights at the ends of the colours. They leave out a few, as of birds and reflections.
struct HeightRange {
  double low = 0;
  double high = 0;

  double Share(double height) const { return high > low ? (height - low) / (high - low) : 0.5; }
};

HeightRange ChooseRange(const Relief& relief) {
  std::vector<float> seen = relief.heights;
  std::erase(seen, HeightMap::kNoHeight);
  if (seen.empty()) return {};
  const auto ranked = [&seen](int64_t rank) {
    std::nth_element(seen.begin(), seen.begin() + rank, seen.end());
    return seen[rank];
  };
  const int64_t outliers = std::ssize(seen) / 100;
  return {ranked(outliers), ranked(std::ssize(seen) - 1 - outliers)};
}

// Darker where something higher stands to the upper left, which brings out edges.
Color Shade(const Relief& relief, const HeightRange& range, int x, int y) {
  const float height = relief.at(x, y);
  const float neighbour = std::max(relief.at(x - kFineness - 1, y - kFineness - 1), height);
  const double shadow = std::min(4 * (range.Share(neighbour) - range.Share(height)), 0.45);
  return Mix(HeightColor(range.Share(height)), kBackground, shadow);
}

void DrawRelief(const Relief& relief, const HeightRange& range, int left, Canvas& canvas) {
  for (int y = 0; y < relief.height; y += kFineness) {
    for (int x = 0; x < relief.width; x += kFineness) {
      Color mean{};
      int covered = 0;
      for (int i = 0; i < kFineness * kFineness; ++i) {
        const int fine_x = x + i % kFineness, fine_y = y + i / kFineness;
        if (relief.at(fine_x, fine_y) == HeightMap::kNoHeight) continue;
        mean = Mix(mean, Shade(relief, range, fine_x, fine_y), 1.0 / ++covered);
      }
      if (covered == 0) continue;
      canvas.Blend(left + x / kFineness, kMargin + y / kFineness, mean,
                   1.0 * covered / (kFineness * kFineness));
    }
  }
}

// The largest of 1, 2, 5, 10, 20 and so on, in either direction, that is at most `limit`.
double RoundDown(double limit) {
  const double power = std::pow(10, std::floor(std::log10(limit)));
  return power * (limit >= 5 * power ? 5 : (limit >= 2 * power ? 2 : 1));
}

// Files do not agree on a unit, so none is named.
void DrawScaleBar(double scale, int top, Canvas& canvas) {
  const double length = RoundDown(kLegendWidth / scale);
  const int pixels = static_cast<int>(std::lround(length * scale));
  canvas.Fill(kMargin, top, pixels, kBarHeight, kInk);
  canvas.Fill(kMargin + pixels / 2, top + 2, pixels - pixels / 2 - 2, kBarHeight - 4, kFooterColor);
  canvas.Write("0", kMargin, top + 2 * kBarHeight, kInk);
  canvas.Write(absl::StrFormat("%g", length), kMargin + pixels, top + 2 * kBarHeight, kInk);
}

void DrawLegend(const HeightRange& range, int left, int top, Canvas& canvas) {
  for (int x = 0; x < kLegendWidth; ++x) {
    const double height = std::lerp(range.low, range.high, x / (kLegendWidth - 1.0));
    canvas.Fill(left + x, top, 1, kBarHeight, HeightColor(range.Share(height)));
  }
  canvas.Write("z", left - 2 * kBarHeight, top - 6, kInk);
  // Enough decimals for two digits of the difference.
  const double span = range.high > range.low ? range.high - range.low : 0.1;
  const int decimals = std::clamp(1 - static_cast<int>(std::floor(std::log10(span))), 0, 6);
  for (const double share : {0.0, 0.5, 1.0}) {
    const double height = std::lerp(range.low, range.high, share);
    std::string label = absl::StrFormat("%.*f", decimals, height);
    if (label.size() > 10) label = absl::StrFormat("%.3g", height);
    if (label.front() == '-' && label.find_first_not_of("-0.") == std::string::npos) {
      label.erase(0, 1);
    }
    canvas.Write(label, left + static_cast<int>(share * kLegendWidth), top + 2 * kBarHeight, kInk);
  }
}

absl::Status ValidateDrawnPoints(const TensorView& points) {
  const auto& [dtype, shape] = points.type;
  if ((dtype != DType::kFloat32 && dtype != DType::kFloat64) || shape.size() != 2 || shape[1] < 1) {
    return InvalidArgument("points: got ", points.type.ToString(),
                           ", expected float32 or float64 [points, values]");
  }
  return WithContext(points.Validate(), "points");
}

Canvas Draw(const HeightMap& map, double point_size) {
  const Relief relief = Project(map, point_size);
  const int width = std::max(relief.width / kFineness + 2 * kMargin, kLeastWidth);
  const int footer_top = relief.height / kFineness + 2 * kMargin;
  Canvas canvas(width, footer_top + kFooter, kBackground);
  if (map.count() == 0) return canvas;
  const HeightRange range = ChooseRange(relief);
  DrawRelief(relief, range, (width - relief.width / kFineness) / 2, canvas);
  canvas.Fill(0, footer_top, width, kFooter, kFooterColor);
  const int bar_top = footer_top + (kFooter - 2 * kBarHeight - Canvas::kTextHeight) / 2;
  DrawScaleBar(relief.scale, bar_top, canvas);
  DrawLegend(range, width - 2 * kMargin - kLegendWidth, bar_top, canvas);
  return canvas;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TopViewWriter>> TopViewWriter::Create(
    const std::string& path, const TopViewOptions& options) {
  std::unique_ptr<TopViewWriter> writer(new TopViewWriter());
  writer->name_ = OutputName(path);
  writer->options_ = options;
  if (path != "-" && Extension(path) != ".png") {
    return InvalidArgument(writer->name_, ": got the extension ", Quoted(Extension(path)),
                           ", expected .png");
  }
  if (!(options.point_size >= 0 && options.point_size < 1e30)) {
    return InvalidArgument(writer->name_, ": point_size: got ", options.point_size,
                           ", expected at least 0 and less than 1e30");
  }
  HASHERY_ASSIGN_OR_RETURN(writer->file_, WithContext(OutputFile::Create(path), writer->name_));
  return writer;
}

absl::Status TopViewWriter::Append(const TensorView& points) {
  if (!file_) return absl::FailedPreconditionError(name_ + ": it is already finished");
  HASHERY_RETURN_IF_ERROR(WithContext(ValidateDrawnPoints(points), name_));
  map_.Add(points);
  return absl::OkStatus();
}

absl::Status TopViewWriter::Finish() {
  const std::unique_ptr<OutputFile> file = std::move(file_);
  if (!file) return absl::FailedPreconditionError(name_ + ": it is already finished");
  const Canvas canvas = Draw(map_, options_.point_size);
  HASHERY_ASSIGN_OR_RETURN(const std::string png, WithContext(canvas.EncodePng(), name_));
  HASHERY_RETURN_IF_ERROR(WithContext(file->Write(png), name_));
  return WithContext(file->Commit(), name_);
}

}  // namespace hashery::formats
