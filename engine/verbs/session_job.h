#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/batching/action_job.h"
#include "engine/session/session.h"

namespace hashery {

// A request to one session that merges with nothing. It opens the session, and answers with what
// action(table) returns, a result or an error, once that may be seen.
template <typename Result, typename Action>
std::unique_ptr<Job> NewSessionJob(const std::shared_ptr<Session>& session,
                                   std::optional<std::string> name, Session::Access access,
                                   const Callback<Result>& done, const JobCost& cost,
                                   Action action) {
  const auto run = [=]() mutable -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session->Open(name));
    absl::StatusOr<Result> made = action(*table);
    const bool is_made = made.ok();
    session->Answer<Result>(is_made ? access : Session::Access::kRead, done, std::move(made));
    return absl::OkStatus();
  };
  return std::make_unique<ActionJob>(run, done, cost);
}

}  // namespace hashery
