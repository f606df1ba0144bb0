#pragma once

// Requests that name rows by number. Each function checks its request and makes the job.

#include <memory>
#include <variant>

#include "engine/batching/requests.h"
#include "engine/session/session.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<Job>> NewReadRowsJob(JobContext& context,
                                                    const std::shared_ptr<Session>& session,
                                                    ReadRowsRequest request,
                                                    const Callback<RowBatchView>& done);

absl::StatusOr<std::unique_ptr<Job>> NewImportRowsJob(JobContext& context,
                                                      const std::shared_ptr<Session>& session,
                                                      ImportRowsRequest request,
                                                      const Callback<std::monostate>& done);

absl::StatusOr<std::unique_ptr<Pages<RowBatchView>>> NewScan(JobContext& context,
                                                             std::shared_ptr<Session> session,
                                                             const ScanRequest& request);

}  // namespace hashery
