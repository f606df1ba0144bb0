#include "bench/steps.h"
#include "engine/device/cuda/launch.cuh"

namespace hashery {

HASHERY_FOR_EACH_KERNEL(bench::MakeKeys);
HASHERY_SCAN_KERNEL(bench::CountWrongRows);
HASHERY_SCAN_KERNEL(bench::CountWrongWords);
HASHERY_FOR_EACH_KERNEL(bench::RandomReads);
HASHERY_FOR_EACH_KERNEL(bench::RandomWrites);

}  // namespace hashery
