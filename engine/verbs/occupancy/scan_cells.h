#pragma once

#include <algorithm>

#include "engine/verbs/occupancy/cells.h"

namespace hashery::verbs {

// One page of a map's cells. The caller holds the cursor, so the server keeps nothing between
// pages. Blocks never move, so no cell that stays known is missed.
struct ScanCells {
  static constexpr Traits kTraits{SessionKind::kOccupancy, Changes::kNothing};

  // In the positions of OccupancyMap::List.
  struct Cursor {
    uint64_t session_id = 0;
    int64_t next = 0;
    int64_t end = 0;  // Fixed at the start, so that a scan ends however fast the map grows.
  };
  struct Result {
    CellBatchView cells;
    std::optional<Cursor> cursor;  // Left out after the last page.
  };
  struct Work {
    Cursor cursor;
    int64_t count = 0;
    std::optional<Outputs> cells;
  };

  CellFilter filter;
  std::optional<Cursor> cursor;
  int64_t page_rows = 0;

  absl::Status Validate(const Target& /*target*/, Plan& plan) const {
    plan.is_open_ended = true;
    if (page_rows < 0)
      return InvalidArgument("page_rows: got ", page_rows, ", expected at least 0");
    if (cursor && cursor->next < 0) return InvalidArgument("cursor: expected that of a page");
    return filter.Validate();
  }

  absl::Status Apply(BatchOf<ScanCells>& batch) const {
    Work& page = batch.work;
    const int64_t end = batch.table.rows().end() * kBlockCells;
    page.cursor = cursor.value_or(Cursor{batch.session.id(), 0, end});
    if (page.cursor.session_id != batch.session.id()) {
      return absl::AbortedError("the map was replaced during the scan; start it again");
    }
    page.cursor.end = std::clamp<int64_t>(page.cursor.end, 0, end);

    constexpr int64_t kUsualCells = int64_t{1} << 17;
    constexpr int64_t kMostCells = int64_t{1} << 24;
    const EntryTypes entries = CellEntries();
    int64_t most = page_rows > 0 ? std::min(page_rows, kMostCells) : kUsualCells;
    while (most > 1 && !batch.context.CheckReplySize(most * BytesPerElement(entries), 2).ok()) {
      most /= 2;
    }
    Device& device = batch.context.device;
    HASHERY_ASSIGN_OR_RETURN(const auto positions, device.Allocate<int64_t>(std::min(most, end)));
    const OccupancyMap map = MapOf(batch);
    // A filter may pass few cells, so the strides grow. The turn ends even if the page is empty.
    Cursor& at = page.cursor;
    for (int64_t stride = std::max<int64_t>(2 * most, 4 * kBlockCells);
         page.count < most && at.next < at.end && stride <= 2 * kMostCells; stride *= 2) {
      const int64_t stop = std::min(at.end, at.next + stride);
      HASHERY_ASSIGN_OR_RETURN(
          const int64_t listed,
          map.List(filter, at.next, stop, most - page.count, positions.data() + page.count));
      page.count += listed;
      at.next = stop;
    }
    if (page.count == most) {
      HASHERY_ASSIGN_OR_RETURN(const int64_t last, device.Read(positions.data() + most - 1));
      at.next = last + 1;
    }
    HASHERY_ASSIGN_OR_RETURN(Outputs allocated,
                             AllocateOutputs(batch.context, entries, page.count, batch.fetches));
    const Outputs& cells = page.cells.emplace(std::move(allocated));
    map.Read(positions.data(), page.count, cells.on_device<OccupancyMap::Cell>(0),
             cells.on_device<float>(1));
    cells.Download();
    return absl::OkStatus();
  }

  static Result Answer(const BatchOf<ScanCells>& batch, size_t /*request*/) {
    const Work& page = batch.work;
    const EntryTypes entries = CellEntries();
    const OutputSlice slice{page.cells.value(), entries, 0,
                            page.count};  // NOLINT(*-optional-access)
    Result result{{slice[0], slice[1]}};
    if (page.cursor.next < page.cursor.end) result.cursor = page.cursor;
    return result;
  }
};

}  // namespace hashery::verbs
