#pragma once

#include <memory>

#include "engine/batching/batcher.h"
#include "engine/batching/job_context.h"
#include "engine/batching/requests.h"

namespace hashery {

// Checks a voxelize request and makes its job.
absl::StatusOr<std::unique_ptr<Job>> NewVoxelizeJob(JobContext& context, VoxelizeRequest request,
                                                    const Callback<VoxelizeResult>& done);

}  // namespace hashery
