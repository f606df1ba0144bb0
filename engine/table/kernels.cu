#include "engine/device/cuda/launch.cuh"
#include "engine/table/change_steps.h"
#include "engine/table/counts/admission_steps.h"
#include "engine/table/counts/frequency_steps.h"
#include "engine/table/defaults.h"
#include "engine/table/host_row_steps.h"
#include "engine/table/reduce.h"
#include "engine/table/row_steps.h"
#include "engine/table/steps.h"
#include "engine/table/transfer_steps.h"

namespace hashery {

HASHERY_TILE_KERNEL(table_steps::Gather);
HASHERY_TILE_KERNEL(table_steps::ZeroErasedRows);
HASHERY_TILE_KERNEL(table_steps::WriteInserted);
HASHERY_TILE_KERNEL(table_steps::WriteLast);
HASHERY_SCAN_KERNEL(table_steps::CountDistinctKeys);
HASHERY_SCAN_KERNEL(table_steps::NumberNewKeys);
HASHERY_FOR_EACH_KERNEL(table_steps::ShareRowsOfFirsts);
HASHERY_FOR_EACH_KERNEL(table_steps::HandRowsToFirsts);
HASHERY_SCAN_KERNEL(table_steps::ListRemovedRows);

HASHERY_TILE_KERNEL(table_steps::DefaultsForMisses);
HASHERY_TILE_KERNEL(table_steps::DefaultsForInserted);
HASHERY_FOR_EACH_KERNEL(table_steps::ListRowsToReduce);
HASHERY_TILE_KERNEL(table_steps::ReduceShortRuns);
HASHERY_TILE_KERNEL(table_steps::ReduceLongRuns);

HASHERY_FOR_EACH_KERNEL(table_steps::FlipErasedBits);
HASHERY_SCAN_KERNEL(table_steps::FindEndOfLiveRows);
HASHERY_SCAN_KERNEL(table_steps::KeepFreeRowsBelow);
HASHERY_SCAN_KERNEL(table_steps::ListLiveRows);
HASHERY_FOR_EACH_KERNEL(table_steps::KeepLiveRows);
HASHERY_FOR_EACH_KERNEL(table_steps::SplitImportedRows);
HASHERY_FOR_EACH_KERNEL(table_steps::StampRows);
HASHERY_SCAN_KERNEL(table_steps::ListOldRows);
HASHERY_SCAN_KERNEL(table_steps::ListOldestRows);
HASHERY_FOR_EACH_KERNEL(table_steps::WidenRows);

HASHERY_TILE_KERNEL(table_steps::GatherListed);
HASHERY_TILE_KERNEL(table_steps::ScatterLastListed);
HASHERY_SCAN_KERNEL(table_steps::ListUpdatedRows);
HASHERY_SCAN_KERNEL(table_steps::ListRuns);
HASHERY_SCAN_KERNEL(table_steps::ListRowsByState);
HASHERY_FOR_EACH_KERNEL(table_steps::LeaveOutErasedRows);
HASHERY_SCAN_KERNEL(table_steps::CountRepeats);
HASHERY_FOR_EACH_KERNEL(table_steps::AdoptStamps);

HASHERY_TILE_KERNEL(table_steps::CopyEntries);
HASHERY_FOR_EACH_KERNEL(table_steps::ListRowsToFetch<int32_t>);
HASHERY_FOR_EACH_KERNEL(table_steps::ListRowsToFetch<int64_t>);
HASHERY_SCAN_KERNEL(table_steps::RankSortedKeys);
HASHERY_FOR_EACH_KERNEL(table_steps::PlaceFetchedRows);
HASHERY_TILE_KERNEL(table_steps::GatherFetched);

HASHERY_FOR_EACH_KERNEL(table_steps::SetRowVersions);
HASHERY_FOR_EACH_KERNEL(table_steps::SetVersionsOfSequence);
HASHERY_SCAN_KERNEL(table_steps::ListWrittenRows);
HASHERY_SCAN_KERNEL(table_steps::ListDistinctKeys);

HASHERY_SCAN_KERNEL(admission_steps::ListAbsent);
HASHERY_FOR_EACH_KERNEL(admission_steps::LabelByKey);
HASHERY_FOR_EACH_KERNEL(admission_steps::Judge);
HASHERY_SCAN_KERNEL(admission_steps::ListVerdicts);
HASHERY_SCAN_KERNEL(admission_steps::CountGainsAndLosses);
HASHERY_FOR_EACH_KERNEL(admission_steps::GiveRows<int32_t>);
HASHERY_FOR_EACH_KERNEL(admission_steps::GiveRows<int64_t>);
HASHERY_FOR_EACH_KERNEL(candidate_steps::Append);
HASHERY_SCAN_KERNEL(candidate_steps::CopyCurrent);
HASHERY_SCAN_KERNEL(candidate_steps::ForgetOldest);

HASHERY_FOR_EACH_KERNEL(frequency_steps::Renew);
HASHERY_WARP_KERNEL(frequency_steps::CountUses);
HASHERY_FOR_EACH_KERNEL(frequency_steps::StartRows);
HASHERY_FOR_EACH_KERNEL(frequency_steps::AdoptTimes);
HASHERY_FOR_EACH_KERNEL(frequency_steps::RankRows);
HASHERY_SCAN_KERNEL(frequency_steps::ListRowsBefore);

}  // namespace hashery
