#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "client/cpp/calls/data_calls.h"
#include "client/cpp/calls/servers.h"

// Sends a handle's call to its one server, or to the servers that its declared route names. A call
// with tensors is a DataCall, and any other is a bare operation:
//
//   return RunNow(servers_, opened_, FindCall(*opened_, keys, options));
//
//   v1::Operation operation;
//   operation.mutable_reserve()->set_capacity(capacity);
//   HASHERY_ASSIGN_OR_RETURN(const v1::Outcome outcome, Administer(servers_, opened_, operation));

namespace hashery::internal {

absl::StatusOr<Answer> Dispatch(const SharedServers& servers, const SharedSession& session,
                                Request& request);

// Gives the operation the session's name, and runs it. If it is a write whose reply is a Session,
// that reply becomes the handle's description.
absl::StatusOr<v1::Outcome> Administer(const SharedServers& servers, const SharedSession& session,
                                       v1::Operation operation);

// Brings the handle's columns up to date if old ones may be the cause. `handle` may be null.
absl::Status AfterRefusal(const Servers& servers, const OpenedSession* handle,
                          const absl::Status& refusal);

// The error for a call on a grid, from a client of several servers.
absl::Status GridsAreNotSharded(const Servers& servers);

template <typename Result>
Result RunNow(const SharedServers& servers, const SharedSession& session, DataCall<Result> call) {
  HASHERY_RETURN_IF_ERROR(call.request.status());
  absl::StatusOr<Answer> answer = Dispatch(servers, session, *call.request);
  if (!answer.ok()) return AfterRefusal(*servers, session.get(), answer.status());
  return answer->ReadWith(call.read);
}

// Makes any blocking call into a task for another thread, which `start` is given.
template <typename Work, typename Result = std::invoke_result_t<Work&>>
Future<Result> StartAsTask(Work work, absl::FunctionRef<void(std::function<void()>)> start) {
  const auto promise = std::make_shared<std::promise<Result>>();
  Future future(promise->get_future());
  start([work = std::optional(std::move(work)), promise]() mutable {
    Result result = (*work)();
    // The caller may free its stream or end the program as soon as it has the result.
    work.reset();
    promise->set_value(std::move(result));
  });
  return future;
}

// Runs it on one of the client's own threads.
template <typename Work>
auto RunOnWorker(const Servers& servers, Work work) {
  Workers& workers = servers.at(0).transport().workers();
  return StartAsTask(std::move(work),
                     [&](std::function<void()> task) { workers.Run(std::move(task)); });
}

template <typename Result>
Future<Result> RunLater(const SharedServers& servers, const SharedSession& session,
                        DataCall<Result> call) {
  return RunOnWorker(*servers, [servers, session, call = std::move(call)]() mutable {
    return RunNow(servers, session, std::move(call));
  });
}

// Each server's description of a table that is in service, and is all on these servers. In this and
// the next, `handle` is the caller's, or null.
absl::StatusOr<std::vector<SessionInfo>> OpenTableOn(const Servers& servers, absl::string_view name,
                                                     const OpenedSession* handle = nullptr);

absl::Status RenameOn(const Servers& servers, absl::string_view name, absl::string_view new_name,
                      const RenameOptions& options, const OpenedSession* handle);

}  // namespace hashery::internal
