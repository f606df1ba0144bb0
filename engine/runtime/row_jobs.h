#pragma once

// Requests that name rows by number. Each function checks its request and makes the job.

#include <memory>
#include <variant>

#include "engine/runtime/requests.h"
#include "engine/runtime/session.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<Job>> NewReadRowsJob(JobContext& context,
                                                    const std::shared_ptr<Session>& session,
                                                    const ReadRowsRequest& request,
                                                    const Callback<RowBatchView>& done);

absl::StatusOr<std::unique_ptr<Job>> NewImportRowsJob(JobContext& context,
                                                      const std::shared_ptr<Session>& session,
                                                      const ImportRowsRequest& request,
                                                      const Callback<std::monostate>& done);

// A scan reads a table in row order, each page as a job of its own. Between pages it holds only a
// row number, so a slow reader stalls nobody. Rows never move, which is why no key is missed.
absl::StatusOr<std::unique_ptr<Pages>> NewScan(JobContext& context,
                                               std::shared_ptr<Session> session,
                                               const ScanRequest& request);

}  // namespace hashery
