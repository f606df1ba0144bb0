#pragma once

#include <memory>

#include "engine/session/session.h"

namespace hashery {

// Requests for a session that is a grid. Each function checks its request and makes the job.

// grid_writes.cc
absl::StatusOr<std::unique_ptr<Job>> NewGridJob(JobContext& context,
                                                const std::shared_ptr<Session>& session,
                                                const InsertPointsRequest& request,
                                                const Callback<InsertedPoints>& done);
absl::StatusOr<std::unique_ptr<Job>> NewGridJob(JobContext& context,
                                                const std::shared_ptr<Session>& session,
                                                const EraseVoxelsRequest& request,
                                                const Callback<EraseVoxelsResult>& done);

// grid_reads.cc
absl::StatusOr<std::unique_ptr<Job>> NewGridJob(JobContext& context,
                                                const std::shared_ptr<Session>& session,
                                                FindVoxelsRequest request,
                                                const Callback<VoxelBatchView>& done);
absl::StatusOr<std::unique_ptr<Pages<VoxelBatchView>>> NewScan(JobContext& context,
                                                               std::shared_ptr<Session> session,
                                                               const ScanVoxelsRequest& request);

}  // namespace hashery
