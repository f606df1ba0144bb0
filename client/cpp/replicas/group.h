#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/replicas/roster.h"

namespace hashery::internal {

// A primary and its followers. It sends each attempt at a call to the right one of them, and passes
// over a follower that is behind what any of the client's handles has seen. Thread-safe.
class Group {
 public:
  using Attempt = absl::FunctionRef<absl::Status(Transport&)>;

  // `first` is for the address that the client was given first, and must outlive the group.
  Group(Transport& first, const std::vector<std::string>& replicas, const ConnectOptions& options,
        const Credentials& credentials);

  Roster& roster() { return roster_; }

  // These do what Transport's do.
  absl::StatusOr<Answer> Call(Request& request, Timeout timeout);
  absl::Status CallInOrder(std::span<Request> requests, Timeout timeout, TakeAnswer take);

  absl::Status OnPrimary(Attempt attempt);
  absl::Status ProbePrimary(Timeout timeout);
  // Starts a stream of replies about a session, and gives the member that has it.
  absl::StatusOr<int> StartReading(absl::string_view name, Timeout timeout, Attempt start);

 private:
  using Names = std::vector<std::string>;
  // The latest receipt under a name, and a member that is known to have it.
  struct Seen {
    std::string receipt;
    int member = 0;
  };

  // Tries each server that may answer in turn, until one is available.
  absl::Status Route(bool for_primary, const Names& names, Timeout timeout,
                     absl::FunctionRef<absl::Status(int member)> attempt);
  absl::Status Visit(int member, bool for_primary, const Names& names, Timeout timeout,
                     absl::FunctionRef<absl::Status(int member)> attempt);
  // Fails if the follower is behind. A loss is left to the handles that it concerns.
  absl::Status RequireSeen(int follower, const std::string& name, Timeout timeout);
  void Note(int member, const Request& request, const Answer& answer);

  const std::vector<std::unique_ptr<Transport>> replicas_;
  Roster roster_;
  std::map<std::string, Seen> seen_ ABSL_GUARDED_BY(ForkMutex());
};

}  // namespace hashery::internal
