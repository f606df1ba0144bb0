#include "client/formats/top_view.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numbers>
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
constexpr int kLeftMargin = 160;  // Fits a coordinate of ten digits.
constexpr int kWidestLineGap = 400;
constexpr int kFooter = 84;
constexpr int kBarHeight = 10;
constexpr int kLegendWidth = 300;

// Points are drawn this many times finer, and averaged.
constexpr int kFineness = 2;

constexpr Color kBackground = {13, 17, 28};
constexpr Color kFooterColor = {22, 27, 41};
constexpr Color kInk = {214, 220, 232};
constexpr Color kDimInk = {140, 149, 170};
constexpr Color kLineColor = {40, 47, 66};
constexpr Color kNoValueColor = {90, 94, 104};

// Lightness rises evenly, so numbers keep their order in grey and for colour-blind readers.
Color RampColor(double share) {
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

// Successive labels are far apart on the colour wheel.
Color LabelColor(double label) {
  const double turn = 2 * std::numbers::pi * std::fmod(label * std::numbers::phi, 1);
  const auto channel = [turn](double third) {
    return 165 + 88 * std::cos(turn - 2 * std::numbers::pi * third / 3);
  };
  return {channel(0), channel(1), channel(2)};
}

using TopPoint = HeightMap::Sample;

// The highest points, at kFineness samples to a pixel, from the top left.
struct Relief {
  int width = 0;
  int height = 0;
  double scale = 1;  // Pixels to a unit.
  // The x and y of the top left corner.
  double left = 0;
  double top = 0;
  std::vector<float> heights;
  std::vector<double> values;  // Empty if they are the heights.

  TopPoint at(int x, int y) const {
    if (x < 0 || x >= width || y < 0 || y >= height) return {};
    const int i = y * width + x;
    return {heights[i], values.empty() ? heights[i] : values[i]};
  }
  void Raise(int x, int y, const TopPoint& sample) {
    if (!(at(x, y) < sample)) return;
    heights[y * width + x] = sample.height;
    if (!values.empty()) values[y * width + x] = sample.value;
  }
};

// Spreads each sample over the square of `side` to its right and below, doubling its reach.
void SpreadSamples(Relief& relief, int side) {
  for (const bool across : {true, false}) {
    for (int reach = 1; reach < side; reach *= 2) {
      const int step = std::min(reach, side - reach);
      for (int y = relief.height - 1; y >= 0; --y) {
        for (int x = relief.width - 1; x >= 0; --x) {
          relief.Raise(x, y, across ? relief.at(x - step, y) : relief.at(x, y - step));
        }
      }
    }
  }
}

Relief Project(const HeightMap& map, const TopViewOptions& options) {
  if (map.count() == 0) return {.height = kFineness * kFooter};
  const Bounds& bounds = map.bounds();
  const double across = bounds.max[0] - bounds.min[0], down = bounds.max[1] - bounds.min[1];
  const double extent = std::max(across, down) + options.point_size;
  const double scale = kLongestSide / (extent > 1e-9 ? extent : 1);
  const double fine = scale * kFineness;
  // Few points get larger dots.
  const double dot = std::clamp(500 / std::sqrt(static_cast<double>(map.count())), 1.5, 10.0);
  const int side =
      static_cast<int>(std::ceil(std::max(options.point_size * fine, dot * kFineness)));
  Relief relief{static_cast<int>(across * fine) + side, static_cast<int>(down * fine) + side, scale,
                bounds.min[0] - side / fine / 2, bounds.max[1] + side / fine / 2};
  relief.heights.assign(size_t{1} * relief.width * relief.height, HeightMap::kNoHeight);
  if (options.color_by != ColorBy::kHeight)
    relief.values.assign(relief.heights.size(), TopPoint().value);
  map.ForEach([&](double x, double y, const TopPoint& sample) {
    relief.Raise(static_cast<int>(std::clamp(x - bounds.min[0], 0.0, across) * fine),
                 static_cast<int>(std::clamp(bounds.max[1] - y, 0.0, down) * fine), sample);
  });
  SpreadSamples(relief, side);
  return relief;
}

// The numbers at the ends of the ramp. They leave out a few, as of birds and reflections.
struct RampRange {
  double low = 0;
  double high = 0;

  double Share(double number) const { return high > low ? (number - low) / (high - low) : 0.5; }
};

template <typename Real>
RampRange ChooseRange(std::vector<Real> seen) {
  std::erase_if(seen, [](Real number) { return std::isinf(number); });
  if (seen.empty()) return {};
  const auto ranked = [&seen](int64_t rank) {
    std::nth_element(seen.begin(), seen.begin() + rank, seen.end());
    return seen[rank];
  };
  const int64_t outliers = std::ssize(seen) / 100;
  return {ranked(outliers), ranked(std::ssize(seen) - 1 - outliers)};
}

struct Palette {
  ColorBy color_by;
  RampRange heights;
  RampRange values;

  Color Of(double value) const {
    if (std::isinf(value)) return kNoValueColor;
    return color_by == ColorBy::kLabel ? LabelColor(value) : RampColor(values.Share(value));
  }
};

// Darker where something higher stands to the upper left, which brings out edges.
Color Shade(const Relief& relief, const Palette& palette, int x, int y) {
  const auto [height, value] = relief.at(x, y);
  const float neighbour = std::max(relief.at(x - kFineness - 1, y - kFineness - 1).height, height);
  const double rise = palette.heights.Share(neighbour) - palette.heights.Share(height);
  return Mix(palette.Of(value), kBackground, std::min(4 * rise, 0.45));
}

void DrawRelief(const Relief& relief, const Palette& palette, int left, Canvas& canvas) {
  for (int y = 0; y < relief.height; y += kFineness) {
    for (int x = 0; x < relief.width; x += kFineness) {
      Color mean{};
      int covered = 0;
      for (int i = 0; i < kFineness * kFineness; ++i) {
        const int fine_x = x + i % kFineness, fine_y = y + i / kFineness;
        if (relief.at(fine_x, fine_y).height == HeightMap::kNoHeight) continue;
        mean = Mix(mean, Shade(relief, palette, fine_x, fine_y), 1.0 / ++covered);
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

// With enough decimals to show a difference of `step`.
std::string NumberLabel(double number, double step) {
  const int decimals = std::clamp(-static_cast<int>(std::floor(std::log10(step))), 0, 6);
  std::string label = absl::StrFormat("%.*f", decimals, number);
  if (label.size() > 10) label = absl::StrFormat("%.3g", number);
  if (label.front() == '-' && label.find_first_not_of("-0.") == std::string::npos)
    label.erase(0, 1);
  return label;
}

// Lines at round coordinates, behind the points, with x written below and y to the left.
void DrawCoordinates(const Relief& relief, int left, Canvas& canvas) {
  const int width = relief.width / kFineness, height = relief.height / kFineness;
  const double step = RoundDown(kWidestLineGap / relief.scale);
  // Calls `draw` with the pixel and the coordinate of each line, along an axis that starts there.
  const auto for_each_line = [&](double start, int pixels, const auto& draw) {
    for (int line = 0; line < 12; ++line) {
      const double at = (std::ceil(start / step) + line) * step;
      const double pixel = (at - start) * relief.scale;
      if (pixel >= 0 && pixel <= pixels) draw(static_cast<int>(pixel), at);
    }
  };
  const int below = kMargin + height + kBarHeight;
  for_each_line(relief.left, width, [&](int x, double at) {
    canvas.Fill(left + x, kMargin, 1, height + kBarHeight / 2, kLineColor);
    canvas.Write(NumberLabel(at, step), left + x, below, kDimInk);
  });
  for_each_line(-relief.top, height, [&](int y, double at) {
    canvas.Fill(left - kBarHeight / 2, kMargin + y, width + kBarHeight / 2, 1, kLineColor);
    const std::string label = NumberLabel(-at, step);
    canvas.Write(label, left - kBarHeight - Canvas::WidthOf(label) / 2,
                 kMargin + y - Canvas::kTextHeight / 2, kDimInk);
  });
  canvas.Write("x", left + width + kMargin / 2, below - 2 * Canvas::kTextHeight, kInk);
  canvas.Write("y", left, kMargin - 2 * Canvas::kTextHeight, kInk);
}

void DrawRamp(const Palette& palette, int left, int top, Canvas& canvas) {
  const auto [low, high] = palette.values;
  for (int x = 0; x < kLegendWidth; ++x) {
    const double value = std::lerp(low, high, x / (kLegendWidth - 1.0));
    canvas.Fill(left + x, top, 1, kBarHeight, palette.Of(value));
  }
  if (palette.color_by == ColorBy::kHeight) canvas.Write("z", left - 2 * kBarHeight, top - 6, kInk);
  for (const double share : {0.0, 0.5, 1.0}) {
    canvas.Write(NumberLabel(std::lerp(low, high, share), high > low ? (high - low) / 10 : 0.01),
                 left + static_cast<int>(share * kLegendWidth), top + 2 * kBarHeight, kInk);
  }
}

// The labels that cover the most of the picture, as many as fit, leftwards from `right`.
void DrawLabels(const Relief& relief, int right, int top, Canvas& canvas) {
  std::map<double, int64_t> areas;
  for (const double label : relief.values) {
    if (std::isfinite(label)) ++areas[label];
  }
  std::vector<std::pair<double, int64_t>> largest(areas.begin(), areas.end());
  std::ranges::stable_sort(largest, std::greater(), &std::pair<double, int64_t>::second);
  std::map<double, std::string, std::greater<>> shown;
  int unused = right - 2 * kMargin - kLegendWidth;
  for (const auto& [label, area] : largest) {
    const std::string text = absl::StrFormat("%.10g", label);
    unused -= Canvas::WidthOf(text) + 3 * kBarHeight;
    if (unused < 0) break;
    shown[label] = text;
  }
  for (const auto& [label, text] : shown) {
    const int width = Canvas::WidthOf(text) + 2 * kBarHeight;
    canvas.Fill(right - width, top, width, kBarHeight, LabelColor(label));
    canvas.Write(text, right - width / 2, top + 2 * kBarHeight, kInk);
    right -= width + kBarHeight;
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

Canvas Draw(const HeightMap& map, const TopViewOptions& options) {
  const Relief relief = Project(map, options);
  const int width = std::max(relief.width / kFineness + kLeftMargin + kMargin, kLeastWidth);
  const int footer_top = relief.height / kFineness + 2 * kMargin;
  Canvas canvas(width, footer_top + kFooter, kBackground);
  if (map.count() == 0) return canvas;
  const RampRange heights = ChooseRange(relief.heights);
  const Palette palette{options.color_by, heights,
                        relief.values.empty() ? heights : ChooseRange(relief.values)};
  const int left = (width - relief.width / kFineness + kLeftMargin - kMargin) / 2;
  DrawCoordinates(relief, left, canvas);
  DrawRelief(relief, palette, left, canvas);
  canvas.Fill(0, footer_top, width, kFooter, kFooterColor);
  const int bar_top = footer_top + (kFooter - 2 * kBarHeight - Canvas::kTextHeight) / 2;
  DrawScaleBar(relief.scale, bar_top, canvas);
  if (options.color_by == ColorBy::kLabel) {
    DrawLabels(relief, width - kMargin, bar_top, canvas);
  } else {
    DrawRamp(palette, width - 2 * kMargin - kLegendWidth, bar_top, canvas);
  }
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

absl::Status TopViewWriter::Append(const TensorView& points, const TensorView* values) {
  if (!file_) return absl::FailedPreconditionError(name_ + ": it is already finished");
  HASHERY_RETURN_IF_ERROR(WithContext(ValidateDrawnPoints(points), name_));
  const bool has_values =
      values != nullptr && values->Validate().ok() && values->type.shape == Shape{points.length()};
  if (options_.color_by == ColorBy::kHeight ? values != nullptr : !has_values) {
    return InvalidArgument(name_, ": values: expected one for each point, or none if the colours ",
                           "go by height");
  }
  map_.Add(points, values);
  return absl::OkStatus();
}

absl::Status TopViewWriter::Finish() {
  const std::unique_ptr<OutputFile> file = std::move(file_);
  if (!file) return absl::FailedPreconditionError(name_ + ": it is already finished");
  const Canvas canvas = Draw(map_, options_);
  HASHERY_ASSIGN_OR_RETURN(const std::string png, WithContext(canvas.EncodePng(), name_));
  HASHERY_RETURN_IF_ERROR(WithContext(file->Write(png), name_));
  return WithContext(file->Commit(), name_);
}

}  // namespace hashery::formats
