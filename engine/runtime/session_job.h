#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/runtime/action_job.h"
#include "engine/runtime/session.h"

namespace hashery {

// A result, and what keeps alive the memory that it points into.
template <typename Result>
struct Owned {
  Result result;
  Owner owner;
};

// A request to one session that merges with nothing. It opens the session, and answers with what
// action(table) returns, an Owned<Result> or an error, once that may be seen.
template <typename Result, typename Action>
std::unique_ptr<Job> NewSessionJob(const std::shared_ptr<Session>& session,
                                   std::optional<std::string> name, Session::Access access,
                                   const Callback<Result>& done, int64_t bytes, Action action) {
  const auto run = [=]() mutable -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session->Open(name));
    absl::StatusOr<Owned<Result>> made = action(*table);
    if (made.ok()) {
      session->Answer<Result>(access, done, std::move(made->result), std::move(made->owner));
    } else {
      session->Answer<Result>(Session::Access::kRead, done, made.status());
    }
    return absl::OkStatus();
  };
  return std::make_unique<ActionJob>(run, done, bytes);
}

}  // namespace hashery
