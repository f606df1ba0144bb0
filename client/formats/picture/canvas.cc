#include "client/formats/picture/canvas.h"

#include <png.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hashery::formats {
namespace {

struct Point {
  double x;
  double y;
};
using Stroke = std::vector<Point>;

constexpr int kGlyphWidth = 10;
constexpr int kGlyphGap = 4;
constexpr double kPenRadius = 0.95;

// Part of an ellipse, with the angles in degrees, counter-clockwise from the right.
Stroke Arc(Point centre, Point radius, double from, double to) {
  constexpr int kSteps = 24;
  Stroke stroke;
  for (int i = 0; i <= kSteps; ++i) {
    const double angle = std::lerp(from, to, 1.0 * i / kSteps) * std::numbers::pi / 180;
    stroke.push_back(
        {centre.x + radius.x * std::cos(angle), centre.y - radius.y * std::sin(angle)});
  }
  return stroke;
}

// In a box of kGlyphWidth by kTextHeight.
std::vector<Stroke> Glyph(char c) {
  // clang-format off
  switch (c) {
    case '0': return {Arc({5, 8}, {4.8, 8}, 0, 360)};
    case '1': return {{{2, 3}, {6, 0}, {6, 16}}};
    case '2': return {Arc({5, 4.5}, {4.5, 4.5}, 165, -40), {{8.45, 7.4}, {0.5, 16}, {10, 16}}};
    case '3': return {Arc({4.8, 3.8}, {4.3, 3.8}, 155, -90), Arc({4.8, 11.8}, {4.8, 4.2}, 90, -160)};
    case '4': return {{{7.5, 16}, {7.5, 0}, {0, 11.5}, {10, 11.5}}};
    case '5': return {{{9, 0}, {2, 0}, {1.2, 7.4}}, Arc({4.7, 11}, {5, 5}, 134, -150)};
    case '6': return {Arc({5, 11.2}, {4.8, 4.8}, 0, 360), Arc({8, 11.2}, {7.8, 11.2}, 90, 180)};
    case '7': return {{{0, 0}, {10, 0}, {3.5, 16}}};
    case '8': return {Arc({5, 3.7}, {4, 3.7}, 0, 360), Arc({5, 11.7}, {4.8, 4.3}, 0, 360)};
    case '9': return {Arc({5, 4.8}, {4.8, 4.8}, 0, 360), Arc({2, 4.8}, {7.8, 11.2}, -90, 0)};
    case '.': return {Arc({1, 15.5}, {0.5, 0.5}, 0, 360)};
    case '-': return {{{1, 9}, {9, 9}}};
    case '+': return {{{1, 9}, {9, 9}}, {{5, 5}, {5, 13}}};
    case 'e': return {Arc({5, 10.5}, {4.8, 5.5}, 0, 320), {{0.2, 10.5}, {9.8, 10.5}}};
    case 'x': return {{{1, 5}, {9, 16}}, {{9, 5}, {1, 16}}};
    case 'y': return {{{1, 4}, {5, 12.5}}, {{9, 4}, {2.8, 17}}};
    case 'z': return {{{1, 5}, {9, 5}, {1, 16}, {9, 16}}};
    default: return {};
  }
  // clang-format on
}

int Advance(char c) { return (c == '.' ? 2 : kGlyphWidth) + kGlyphGap; }

double Distance(Point point, const std::vector<Stroke>& strokes) {
  double nearest = INFINITY;
  for (const Stroke& stroke : strokes) {
    for (size_t i = 1; i < stroke.size(); ++i) {
      const Point along{stroke[i].x - stroke[i - 1].x, stroke[i].y - stroke[i - 1].y};
      const Point off{point.x - stroke[i - 1].x, point.y - stroke[i - 1].y};
      const double share = std::clamp(
          (off.x * along.x + off.y * along.y) / (along.x * along.x + along.y * along.y), 0.0, 1.0);
      nearest =
          std::min(nearest, std::hypot(off.x - share * along.x, off.y - share * along.y, 0.0));
    }
  }
  return nearest;
}

}  // namespace

Color Mix(const Color& from, const Color& to, double share) {
  Color mixed;
  for (int i = 0; i < 3; ++i) mixed[i] = from[i] + (to[i] - from[i]) * share;
  return mixed;
}

Canvas::Canvas(int width, int height, const Color& background)
    : width_(width), height_(height), pixels_(size_t{3} * width * height) {
  Fill(0, 0, width, height, background);
}

void Canvas::Blend(int x, int y, const Color& color, double opacity) {
  if (x < 0 || x >= width_ || y < 0 || y >= height_) return;
  uint8_t* pixel = &pixels_[size_t{3} * (y * width_ + x)];
  for (int i = 0; i < 3; ++i) {
    pixel[i] = static_cast<uint8_t>(std::lrint(pixel[i] + (color[i] - pixel[i]) * opacity));
  }
}

void Canvas::Fill(int left, int top, int width, int height, const Color& color) {
  for (int y = top; y < top + height; ++y) {
    for (int x = left; x < left + width; ++x) Blend(x, y, color);
  }
}

int Canvas::WidthOf(absl::string_view text) {
  int width = -kGlyphGap;
  for (const char c : text) width += Advance(c);
  return width;
}

void Canvas::Write(absl::string_view text, int middle, int top, const Color& color) {
  const int width = WidthOf(text);
  int left = std::max(std::min(middle - width / 2, width_ - width - kGlyphGap), kGlyphGap);
  for (const char c : text) {
    const std::vector<Stroke> strokes = Glyph(c);
    for (int y = -2; y < kTextHeight + 2; ++y) {
      for (int x = -2; x < kGlyphWidth + 2; ++x) {
        const double covered = kPenRadius + 0.5 - Distance({x + 0.5, y + 0.5}, strokes);
        Blend(left + x, top + y, color, std::clamp(covered, 0.0, 1.0));
      }
    }
    left += Advance(c);
  }
}

absl::StatusOr<std::string> Canvas::EncodePng() const {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width_),
                  .height = static_cast<png_uint_32>(height_),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels_.data(), 0, nullptr) == 0) {
    return absl::InternalError(std::string("cannot encode it: ") + image.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace hashery::formats
