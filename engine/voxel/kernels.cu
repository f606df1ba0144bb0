#include "engine/device/cuda/launch.cuh"
#include "engine/device/cuda/resident_sort.cuh"
#include "engine/voxel/align_steps.h"
#include "engine/voxel/far_steps.h"
#include "engine/voxel/feature_steps.h"
#include "engine/voxel/grid_insert_steps.h"
#include "engine/voxel/grid_query_steps.h"
#include "engine/voxel/merge_steps.h"
#include "engine/voxel/mmcv_steps.h"
#include "engine/voxel/nearest_steps.h"
#include "engine/voxel/open3d_steps.h"

namespace hashery {

HASHERY_FOR_EACH_KERNEL(voxel_steps::FindBounds<float>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::FindBounds<double>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::FlagCoarsePoints);
HASHERY_FOR_EACH_KERNEL(voxel_steps::LabelPoints<float>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::LabelPoints<double>);
HASHERY_SORT_KERNEL(voxel_steps::LabelPoints<float>);
HASHERY_SORT_KERNEL(voxel_steps::LabelPoints<double>);
HASHERY_SCAN_KERNEL(voxel_steps::LabelPointsInRange<float>);
HASHERY_SCAN_KERNEL(voxel_steps::LabelPointsInRange<double>);
HASHERY_SCAN_KERNEL(voxel_steps::RankVoxels);
HASHERY_SCAN_KERNEL(voxel_steps::WriteInSortedOrder);
HASHERY_FOR_EACH_KERNEL(voxel_steps::MeasureRuns);
HASHERY_SCAN_KERNEL(voxel_steps::NumberByAppearance);
HASHERY_SCAN_KERNEL(voxel_steps::PlaceItems);
HASHERY_WARP_KERNEL(voxel_steps::WriteInOrderOfAppearance);
HASHERY_TILE_KERNEL(voxel_steps::GatherFeatures<float>);
HASHERY_TILE_KERNEL(voxel_steps::GatherFeatures<double>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::CopyRebased<int32_t>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::CopyRebased<int64_t>);

HASHERY_SCAN_KERNEL(grid_steps::LocatePoints<grid_steps::OneRequest>);
HASHERY_SCAN_KERNEL(grid_steps::LocatePoints<grid_steps::MergedRequests>);
HASHERY_SCAN_KERNEL(grid_steps::CountNonFiniteValues);
HASHERY_WARP_KERNEL(grid_steps::AccumulatePoints<grid_steps::OneRequest>);
HASHERY_WARP_KERNEL(grid_steps::AccumulatePoints<grid_steps::MergedRequests>);
HASHERY_WARP_KERNEL(grid_steps::FoldOrderedFeatures<grid_steps::OneRequest>);
HASHERY_WARP_KERNEL(grid_steps::FoldOrderedFeatures<grid_steps::MergedRequests>);
HASHERY_WARP_KERNEL(grid_steps::TallyRequests);
HASHERY_FOR_EACH_KERNEL(grid_steps::ReadVoxels);
HASHERY_FOR_EACH_KERNEL(grid_steps::ReadShapes);
HASHERY_TILE_KERNEL(grid_steps::PackStates);
HASHERY_FOR_EACH_KERNEL(grid_steps::CellsOfPoints);
HASHERY_FOR_EACH_KERNEL(grid_steps::ForgetPointsWithoutCell);
HASHERY_FOR_EACH_KERNEL(grid_steps::FlagCoarseQueries);
HASHERY_SCAN_KERNEL(grid_steps::ListVoxels);
HASHERY_FOR_EACH_KERNEL(grid_steps::LocateVoxels);
HASHERY_FOR_EACH_KERNEL(grid_steps::AddVoxels);

HASHERY_TILE_KERNEL(grid_steps::SearchCells);
HASHERY_FOR_EACH_KERNEL(grid_steps::WantMarks);
HASHERY_FOR_EACH_KERNEL(grid_steps::MarkVoxels);
HASHERY_TILE_KERNEL(grid_steps::SearchMarkedCells);
HASHERY_SCAN_KERNEL(grid_steps::KeepPointsOpen);
HASHERY_FOR_EACH_KERNEL(grid_steps::BoundWantedCells);
HASHERY_SCAN_KERNEL(grid_steps::ListWantedVoxels);
HASHERY_FOR_EACH_KERNEL(grid_steps::BuildTreeLevel);
HASHERY_FOR_EACH_KERNEL(grid_steps::WalkTree);
HASHERY_SCAN_KERNEL(grid_steps::CountWalks);
HASHERY_FOR_EACH_KERNEL(grid_steps::ReportNeighbours);

HASHERY_FOR_EACH_KERNEL(grid_steps::WriteScanCells);
HASHERY_TILE_KERNEL(grid_steps::DescribeScan);
HASHERY_FOR_EACH_KERNEL(grid_steps::WantMarksOfPairs);
HASHERY_TILE_KERNEL(grid_steps::FindPartners<false>);
HASHERY_TILE_KERNEL(grid_steps::FindPartners<true>);
HASHERY_FOR_EACH_KERNEL(grid_steps::SumPairs<grid_steps::Equations>);
HASHERY_FOR_EACH_KERNEL(grid_steps::SumPairs<grid_steps::Evidence>);
HASHERY_FOR_EACH_KERNEL(grid_steps::SumTerms);
HASHERY_TILE_KERNEL(grid_steps::TakeStep);

}  // namespace hashery
