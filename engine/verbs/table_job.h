#pragma once

#include <memory>

#include "engine/batching/batcher.h"
#include "engine/batching/job_context.h"
#include "engine/batching/requests.h"
#include "engine/session/session.h"
#include "engine/verbs/table_operation.h"

namespace hashery {

// Checks an insert, find or erase against the session's definition, and makes its job. Neighbouring
// jobs with the same verb, rule and columns run as one batch: since a table applies elements in
// order, their concatenation gives what they would give one by one.
absl::StatusOr<std::unique_ptr<Job>> NewTableJob(JobContext& context,
                                                 std::shared_ptr<Session> session,
                                                 const TableRequest& request,
                                                 const Callback<TableResult>& done,
                                                 ReplySize& reply);

}  // namespace hashery
