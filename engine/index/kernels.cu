#include "engine/device/cuda/launch.cuh"
#include "engine/device/cuda/partition.cuh"
#include "engine/index/claim_steps.h"
#include "engine/index/cuckoo_steps.h"
#include "engine/index/linear_steps.h"
#include "engine/index/occurrences.h"
#include "engine/index/part_steps.h"
#include "engine/index/slab_steps.h"

#define HASHERY_LAYOUT_KERNELS(Layout)          \
  HASHERY_WARP_KERNEL(FindKeys<Layout>);        \
  HASHERY_WARP_KERNEL(RemoveKeys<Layout>);      \
  HASHERY_WARP_KERNEL(CountLongProbes<Layout>); \
  HASHERY_WARP_KERNEL(claim::Enter<Layout>);    \
  HASHERY_WARP_KERNEL(claim::Settle<Layout>);   \
  HASHERY_RUN_KERNEL(by_part::Enter<Layout>);   \
  HASHERY_RUN_KERNEL(by_part::Look<Layout, by_part::Action::kRemove>)

namespace hashery {

HASHERY_LAYOUT_KERNELS(linear::Layout);
HASHERY_LAYOUT_KERNELS(cuckoo::Layout);
HASHERY_LAYOUT_KERNELS(slab::Layout);

HASHERY_FOR_EACH_KERNEL(linear::Add);
HASHERY_WARP_KERNEL(cuckoo::Add);
HASHERY_WARP_KERNEL(slab::Add);

HASHERY_SCAN_KERNEL(RankFlagGroups);
HASHERY_SCAN_KERNEL(claim::Rank);
HASHERY_PARTITION_KERNEL(by_part::HashKeys);
HASHERY_RUN_KERNEL(by_part::Look<linear::Layout, by_part::Action::kFind>);
HASHERY_FOR_EACH_KERNEL(by_part::ReportRows);

HASHERY_FOR_EACH_KERNEL(occurrences::Enter);
HASHERY_FOR_EACH_KERNEL(occurrences::ReadWinners);

}  // namespace hashery
