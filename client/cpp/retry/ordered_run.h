#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/cpp/calls/messages.h"
#include "engine/core/durability.h"

namespace hashery::internal {

// Requests that take effect in order, however often those without an answer are sent again.
//
// The writes share one RequestId::client and have rising sequences, so the server knows a repeat,
// and refuses one that a later write has overtaken. Values that are read have no such guard: the
// server looks them up anew for a repeat. They are withheld if they might show a later write.
class OrderedRun {
 public:
  // Takes one sequence for each request, from `first_id` on, so none may be a list of writes. In a
  // chain, none runs after a failure.
  OrderedRun(std::span<Request> requests, const RequestId& first_id, bool is_chain);

  // The requests that are not yet settled.
  std::span<Request> pending() const { return requests_.subspan(settled_); }
  // Readies them to be sent.
  void Prepare();
  // Notes that those which were sent may have run, and will be sent again.
  void NoteLoss();

  // These are about the first pending request.
  bool is_repeat() const { return histories_[settled_].is_repeat; }
  // Gives what its caller may see of its answer.
  absl::StatusOr<Answer> Settle(absl::StatusOr<Answer> answer);

 private:
  struct History {
    bool is_repeat = false;
    bool may_be_overtaken = false;  // A later write to its session was in flight at a loss.
  };

  void SetId(size_t index);

  const std::span<Request> requests_;
  const RequestId first_id_;
  const bool is_chain_;
  std::vector<History> histories_;
  size_t settled_ = 0;
};

}  // namespace hashery::internal
