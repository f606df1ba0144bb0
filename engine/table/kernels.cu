#include "engine/device/cuda/launch.cuh"
#include "engine/table/steps.h"

namespace hashery {

HASHERY_TILE_KERNEL(table_steps::Gather);
HASHERY_TILE_KERNEL(table_steps::WriteInserted);
HASHERY_TILE_KERNEL(table_steps::WriteLast);
HASHERY_SCAN_KERNEL(table_steps::NumberNewKeys);
HASHERY_FOR_EACH_KERNEL(table_steps::ShareRowsOfFirsts);
HASHERY_FOR_EACH_KERNEL(table_steps::HandRowsToFirsts);
HASHERY_SCAN_KERNEL(table_steps::ListRemovedRows);
HASHERY_FOR_EACH_KERNEL(table_steps::FlipErasedBits);

}  // namespace hashery
