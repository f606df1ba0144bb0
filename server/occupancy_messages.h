#pragma once

// As table_messages.h, for OccupancyService.

#include <algorithm>
#include <utility>

#include "engine/verbs/occupancy/cast_rays.h"
#include "engine/verbs/occupancy/erase_cells.h"
#include "engine/verbs/occupancy/find_cells.h"
#include "engine/verbs/occupancy/insert_scan.h"
#include "engine/verbs/occupancy/read_block_changes.h"
#include "engine/verbs/occupancy/read_costmap.h"
#include "engine/verbs/occupancy/scan_cells.h"
#include "server/change_messages.h"
#include "server/table_messages.h"

namespace hashery {

inline absl::StatusOr<verbs::InsertScan> ReadVerb(const v1::InsertScanRequest& message,
                                                  ReadTensor read) {
  verbs::InsertScan insert;
  HASHERY_ASSIGN_OR_RETURN(insert.points, WithContext(read(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(insert.options, FromProto(message));
  return insert;
}

inline absl::StatusOr<verbs::FindCells> ReadVerb(const v1::FindCellsRequest& message,
                                                 ReadTensor read) {
  if (!message.has_cells() && !message.has_points()) {
    return InvalidArgument("expected points or cells");
  }
  HASHERY_ASSIGN_OR_RETURN(TensorView list, message.has_cells()
                                                ? WithContext(read(message.cells()), "cells")
                                                : WithContext(read(message.points()), "points"));
  return verbs::FindCells{std::move(list), message.has_cells()};
}

inline absl::StatusOr<verbs::CastRays> ReadVerb(const v1::CastRaysRequest& message,
                                                ReadTensor read) {
  verbs::CastRays cast{.max_range = message.max_range()};
  HASHERY_ASSIGN_OR_RETURN(cast.directions, WithContext(read(message.directions()), "directions"));
  if (message.origin_size() != (message.has_origins() ? 0 : 3)) {
    return InvalidArgument("expected either origins, or three numbers in origin");
  }
  std::ranges::copy(message.origin(), cast.origin.begin());
  if (message.has_origins()) {
    HASHERY_ASSIGN_OR_RETURN(cast.origins, WithContext(read(message.origins()), "origins"));
  }
  return cast;
}

inline absl::StatusOr<verbs::ScanCells> ReadVerb(const v1::ScanCellsRequest& message) {
  verbs::ScanCells scan{.page_rows = message.page_rows()};
  HASHERY_ASSIGN_OR_RETURN(scan.filter, FromProto(message.filter()));
  if (const v1::CellCursor& cursor = message.cursor(); message.has_cursor()) {
    scan.cursor = {cursor.session_id(), cursor.next(), cursor.end()};
  }
  return scan;
}

inline absl::StatusOr<verbs::EraseCells> ReadVerb(const v1::EraseCellsRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(const CellFilter filter, FromProto(message.filter()));
  return verbs::EraseCells{filter};
}

inline absl::StatusOr<verbs::ReadCostmap> ReadVerb(const v1::ReadCostmapRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(const CostmapBounds bounds, FromProto(message));
  return verbs::ReadCostmap{bounds};
}

inline absl::StatusOr<verbs::ReadBlockChanges> ReadVerb(
    const v1::ReadBlockChangesRequest& message) {
  return verbs::ReadBlockChanges{ReadQuery(message.query())};
}

inline void WriteReply(const verbs::CellBatchView& cells, v1::CellBatch* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_coords(), cells.coords});
  tensors.push_back({reply->mutable_log_odds(), cells.log_odds});
}

inline void WriteReply(const verbs::CastRays::Result& hits, v1::RayHits* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_found(), hits.found});
  tensors.push_back({reply->mutable_coords(), hits.coords});
  tensors.push_back({reply->mutable_distances(), hits.distances});
}

inline void WriteReply(const verbs::ScanCells::Result& page, v1::CellPage* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_coords(), page.cells.coords});
  tensors.push_back({reply->mutable_log_odds(), page.cells.log_odds});
  if (!page.cursor) return;
  reply->mutable_cursor()->set_session_id(page.cursor->session_id);
  reply->mutable_cursor()->set_next(page.cursor->next);
  reply->mutable_cursor()->set_end(page.cursor->end);
}

inline void WriteReply(const verbs::EraseCells::Result& erased, v1::EraseCellsResponse* reply,
                       ReplyTensors& /*tensors*/) {
  reply->set_count(erased.count);
}

inline void WriteReply(const verbs::ReadCostmap::Result& costmap, v1::Costmap* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_cells(), costmap.cells});
  reply->mutable_origin()->Assign(costmap.origin.begin(), costmap.origin.end());
  reply->set_resolution(costmap.resolution);
}

inline void WriteReply(const verbs::ReadBlockChanges::Result& page, v1::BlockChanges* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_blocks(), page.written.coords});
  tensors.push_back({reply->mutable_block_log_odds(), page.written.log_odds});
  tensors.push_back({reply->mutable_erased_blocks(), page.erased});
  reply->mutable_progress()->set_version(page.progress.version);
  reply->mutable_progress()->set_cursor(page.progress.cursor);
}

}  // namespace hashery
