#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery::formats {

// Red, green and blue, from 0 to 255.
using Color = std::array<double, 3>;

Color Mix(const Color& from, const Color& to, double share);

// A picture to draw on, with y going down.
class Canvas {
 public:
  static constexpr int kTextHeight = 16;

  Canvas(int width, int height, const Color& background);

  // What falls outside the picture is left out.
  void Blend(int x, int y, const Color& color, double opacity = 1);
  void Fill(int left, int top, int width, int height, const Color& color);
  // Draws digits and the characters ".-+exyz", centred on `middle`. No font need be installed.
  void Write(absl::string_view text, int middle, int top, const Color& color);

  static int WidthOf(absl::string_view text);

  absl::StatusOr<std::string> EncodePng() const;

 private:
  int width_;
  int height_;
  std::vector<uint8_t> pixels_;
};

}  // namespace hashery::formats
