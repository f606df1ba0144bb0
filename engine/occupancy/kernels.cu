#include "engine/device/cuda/launch.cuh"
#include "engine/occupancy/insert_steps.h"
#include "engine/occupancy/query_steps.h"
#include "engine/occupancy/region_steps.h"

namespace hashery {

HASHERY_SCAN_KERNEL(occupancy_steps::MeasureRays);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::MarkRays);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::LabelUsedSlots);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::ListMarkedBlocks);
HASHERY_TILE_KERNEL(occupancy_steps::UpdateMarkedCells);

HASHERY_FOR_EACH_KERNEL(occupancy_steps::FindCells);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::CastRays);

HASHERY_SCAN_KERNEL(occupancy_steps::ListCells);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::ReadCells);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::FindLosses);
HASHERY_SCAN_KERNEL(occupancy_steps::ListLosses);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::ForgetCells);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::MeasureFootprint);
HASHERY_FOR_EACH_KERNEL(occupancy_steps::PaintColumns);

}  // namespace hashery
