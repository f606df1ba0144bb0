#include "engine/device/cuda/launch.cuh"
#include "engine/index/linear_steps.h"
#include "engine/index/occurrences.h"

namespace hashery {

HASHERY_FOR_EACH_KERNEL(linear::Find);
HASHERY_FOR_EACH_KERNEL(linear::Remove);
HASHERY_FOR_EACH_KERNEL(linear::Add);
HASHERY_FOR_EACH_KERNEL(linear::Claim);
HASHERY_SCAN_KERNEL(linear::NumberWinners);
HASHERY_FOR_EACH_KERNEL(linear::CommitWinners);
HASHERY_FOR_EACH_KERNEL(linear::ResolveLosers);

HASHERY_FOR_EACH_KERNEL(occurrences::Enter);
HASHERY_FOR_EACH_KERNEL(occurrences::ReadWinners);

}  // namespace hashery
