#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/device/executor.h"
#include "engine/voxel/marked_search.h"

namespace hashery {

// The marks of a grid's voxels near some points (marked_search.h). The grid must not change.
class Marks {
 public:
  // Marking a row takes less time than looking for a cell, and is not divided among turns.
  static bool AreWorthMaking(const Device& device, const grid_steps::GridView& grid,
                             int64_t cells_to_search) {
    return grid.stored.end <= std::min(cells_to_search, int64_t{1} << (device.is_cpu() ? 22 : 27));
  }

  // `want` is a step over the points, which is given the marks to ask for regions in.
  template <typename Step>
  static absl::StatusOr<Marks> Make(Device& device, int64_t points, Step want) {
    // Scattered points may ask for every voxel, whose marks must still leave most bits clear.
    const int64_t words = std::max(2 * points, want.cells.grid().stored.end / 16);
    const int64_t size = NextPowerOfTwo(std::clamp<int64_t>(words, 1 << 12, 1 << 22));
    Marks made;
    HASHERY_ASSIGN_OR_RETURN(made.memory_, device.Allocate<uint64_t>(size + size / 2));
    uint64_t* const squares = made.memory_.data();
    made.view_ = want.marks = {squares, reinterpret_cast<uint32_t*>(squares + size),
                               static_cast<uint32_t>(size - 1)};
    device.Fill(squares, 0, made.memory_.bytes());
    ForEach(device, points, want);
    const grid_steps::MarkVoxels mark{want.cells.grid(), made.view_};
    ForEach(device, mark.elements(), mark);
    return made;
  }

  bool empty() const { return memory_.size() == 0; }
  const grid_steps::CellMarks& view() const { return view_; }

 private:
  Buffer<uint64_t> memory_;
  grid_steps::CellMarks view_{};
};

}  // namespace hashery
