#include "engine/device/cuda/launch.cuh"
#include "engine/embedding/insert_steps.h"
#include "engine/embedding/pool_steps.h"
#include "engine/embedding/rule_steps.h"

namespace hashery {

HASHERY_FOR_EACH_KERNEL(embedding::FindRows);
HASHERY_FOR_EACH_KERNEL(embedding::CopySplits);
HASHERY_FOR_EACH_KERNEL(embedding::CheckSplits);
HASHERY_FOR_EACH_KERNEL(embedding::MeasureBags);

HASHERY_WARP_KERNEL(embedding::CountPadding);
HASHERY_FOR_EACH_KERNEL(embedding::MeetEqualKeys);
HASHERY_SCAN_KERNEL(embedding::ListDistinctKeys);
HASHERY_TILE_KERNEL(embedding::FillNewRows);
HASHERY_FOR_EACH_KERNEL(embedding::IndexNewRows);
HASHERY_FOR_EACH_KERNEL(embedding::FindAddedRows);

HASHERY_TILE_KERNEL(embedding::GatherVectors<false>);
HASHERY_TILE_KERNEL(embedding::GatherVectors<true>);
HASHERY_TILE_KERNEL(embedding::PoolBags<false>);
HASHERY_TILE_KERNEL(embedding::PoolBags<true>);

HASHERY_TILE_KERNEL(embedding::CheckNumbers);
HASHERY_TILE_KERNEL(embedding::CheckTermsAreFinite);
HASHERY_FOR_EACH_KERNEL(embedding::ListTerms);
HASHERY_SCAN_KERNEL(embedding::ListRuns);
HASHERY_FOR_EACH_KERNEL(embedding::LocateRuns);
HASHERY_TILE_KERNEL(embedding::SumGroups);
HASHERY_TILE_KERNEL(embedding::ApplyRule<false, false>);
HASHERY_TILE_KERNEL(embedding::ApplyRule<false, true>);
HASHERY_TILE_KERNEL(embedding::ApplyRule<true, false>);
HASHERY_TILE_KERNEL(embedding::ApplyRule<true, true>);

}  // namespace hashery
