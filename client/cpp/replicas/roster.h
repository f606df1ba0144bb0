#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "client/cpp/transport/transport.h"

namespace hashery::internal {

// Knows which server of a group is the primary, and which of them answer.
//
// A thread for each server asks it about itself: once a second, and ten times a second while a call
// waits or fails. A call may rightly take long, so it is left only when its server fails such a
// probe. A forked child has no gRPC to probe with, and keeps what its parent knew. The Python
// client's _replicas/roster.py follows the same rules. Thread-safe.
class Roster {
 public:
  // When a call that waits for a server gives up on it.
  enum class Until : uint8_t {
    kAnotherAnswers,  // For a read.
    kReplaced,        // For a write: until a later term, or a long silence.
    kGone,            // For a stream that has begun: the same, but only if the server is silent.
  };
  // Servers by their place in the constructor's list.
  using Order = absl::InlinedVector<int, 4>;

  // The transports must outlive it.
  explicit Roster(const std::vector<Transport*>& transports);
  ~Roster();

  Transport& at(int member) const { return *transports_[member]; }
  // The first of those to read from, or 0 if none answers.
  int Preferred() const;
  bool IsPrimary(int member) const;

  // Starts the probes, and waits for the end of each server's first.
  void Survey();
  // A probe's failure that waiting would not mend, such as that of a wrong token, or OK.
  absl::Status Refusal() const;
  // The primary, and unless `for_primary`, then the followers of its term. All of them answer.
  absl::StatusOr<Order> Candidates(bool for_primary);
  // Takes the reply to a user's call, which may show a new term before a probe does.
  void Learn(int member, const v1::ServerInfo& info);

  // Makes one call to the member, which gives kUnavailable if it is left.
  absl::Status Attend(int member, Until until, absl::FunctionRef<absl::Status()> call);
  // Notes a call's outcome. A follower's refusal of a write becomes kUnavailable.
  absl::Status Interpret(int member, const absl::Status& status);

 private:
  using Clock = std::chrono::steady_clock;

  struct Member {
    int64_t term = 0;
    bool is_follower = true;
    bool is_ready = false;
    bool was_asked = false;
    absl::Status failure;  // Of the latest probe.
    std::optional<Clock::time_point> silent_since;
    Clock::time_point failed_at;  // When it last failed a call. Followers are tried in this order.
  };
  struct Probes {
    CondVar changed;
    std::vector<std::thread> threads;
  };

  void KeepProbing(int member);
  void Probe(int member);
  void NoteAnswer(Member& member, const v1::ServerInfo& info)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(ForkMutex());
  void Choose() ABSL_EXCLUSIVE_LOCKS_REQUIRED(ForkMutex());
  void Hurry() ABSL_EXCLUSIVE_LOCKS_REQUIRED(ForkMutex());
  bool MustLeave(int member, Until until) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(ForkMutex());
  std::string StateOf(int member) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(ForkMutex());

  const std::vector<Transport*> transports_;
  const NotInherited<Probes> probes_;
  std::vector<Member> members_ ABSL_GUARDED_BY(ForkMutex());
  // The group that answered first, and the highest term that any of its servers has shown.
  uint64_t group_ ABSL_GUARDED_BY(ForkMutex()) = 0;
  int64_t term_ ABSL_GUARDED_BY(ForkMutex()) = 0;
  std::optional<int> primary_ ABSL_GUARDED_BY(ForkMutex());
  Order readers_ ABSL_GUARDED_BY(ForkMutex());
  Clock::time_point hurry_until_ ABSL_GUARDED_BY(ForkMutex());
  std::atomic<bool> is_surveyed_ = false;
  std::atomic<bool> is_stopping_ = false;
};

}  // namespace hashery::internal
