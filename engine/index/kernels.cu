#include "engine/device/cuda/launch.cuh"
#include "engine/index/cuckoo_steps.h"
#include "engine/index/linear_steps.h"
#include "engine/index/occurrences.h"
#include "engine/index/slab_steps.h"

namespace hashery {

HASHERY_WARP_KERNEL(FindKeys<linear::Layout>);
HASHERY_WARP_KERNEL(RemoveKeys<linear::Layout>);
HASHERY_WARP_KERNEL(CountLongProbes<linear::Layout>);
HASHERY_FOR_EACH_KERNEL(linear::Add);
HASHERY_WARP_KERNEL(linear::Claim);
HASHERY_FOR_EACH_KERNEL(linear::ListHashes);
HASHERY_FOR_EACH_KERNEL(linear::ClaimListed);
HASHERY_SCAN_KERNEL(linear::RankWinners);
HASHERY_WARP_KERNEL(linear::Settle);

HASHERY_WARP_KERNEL(FindKeys<cuckoo::Layout>);
HASHERY_WARP_KERNEL(RemoveKeys<cuckoo::Layout>);
HASHERY_WARP_KERNEL(CountLongProbes<cuckoo::Layout>);
HASHERY_WARP_KERNEL(cuckoo::Add);

HASHERY_WARP_KERNEL(FindKeys<slab::Layout>);
HASHERY_WARP_KERNEL(RemoveKeys<slab::Layout>);
HASHERY_WARP_KERNEL(CountLongProbes<slab::Layout>);
HASHERY_WARP_KERNEL(slab::Add);

HASHERY_FOR_EACH_KERNEL(occurrences::Enter);
HASHERY_FOR_EACH_KERNEL(occurrences::ReadWinners);

}  // namespace hashery
