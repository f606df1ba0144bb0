#pragma once

#include <memory>

#include "engine/runtime/batcher.h"
#include "engine/runtime/job_context.h"
#include "engine/runtime/requests.h"

namespace hashery {

// Checks a voxelize request and makes its job.
absl::StatusOr<std::unique_ptr<Job>> NewVoxelizeJob(JobContext& context, VoxelizeRequest request,
                                                    const Callback<VoxelizeResult>& done);

}  // namespace hashery
