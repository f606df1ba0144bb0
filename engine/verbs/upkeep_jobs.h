#pragma once

#include <memory>
#include <string>

#include "engine/session/session.h"

namespace hashery {

// Requests for a session as a whole. Each function makes the job.

std::unique_ptr<Job> NewClearJob(JobContext& context, const std::shared_ptr<Session>& session,
                                 const ClearRequest& request, const Callback<SessionInfo>& done);

std::unique_ptr<Job> NewUpkeepJob(JobContext& context, const std::shared_ptr<Session>& session,
                                  const UpkeepRequest& request, const Callback<TableStats>& done);

}  // namespace hashery
