#pragma once

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/replication/steps.h"
#include "engine/runtime/runtime.h"
#include "engine/session/loader.h"
#include "engine/storage/row_ledger.h"

namespace hashery::replication {

// The follower's side of one feed: it applies the steps to this server's sessions. A copy is loaded
// while it arrives, beside the old one, which serves until the new one gets its name. Changes go
// into the table and the log as the primary's own did.
//
// A session that fails to take a step is passed over until its next copy, and the others go on. The
// calls block, and are for one thread at a time.
class Replica {
 public:
  // The runtime's role is that of a follower by now. The replica must not outlive it.
  explicit Replica(Runtime& runtime);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  // What the feed starts from. Call it first.
  std::vector<HeldCopy> Survey();

  // After an error, the replica no longer has what the feed thinks, and both must start again.
  absl::Status Take(uint64_t id, const BeginCopy& step);
  absl::Status Take(uint64_t id, std::span<const Bytes> frames, const Owner& owner);
  absl::Status Take(uint64_t id, const CaughtUp& step);
  absl::Status Take(uint64_t id, const GiveName& step);
  absl::Status Take(uint64_t id, const Drop& step);

  // Waits until the replicated sessions have all their steps on disk. Gives the sessions that have
  // failed since the last call.
  std::vector<uint64_t> AwaitStored();
  // Why a session is being passed over, or OK. `only_replicated` leaves out the other sessions.
  absl::Status problem(bool only_replicated = false) const;

 private:
  using SessionPtr = std::shared_ptr<Session>;
  struct NewCopy;

  struct Entry {
    SessionPtr named;
    // It gets the steps in place of `named`.
    std::unique_ptr<NewCopy> copy;
    // A reload takes changes back, so the next ones would not fit.
    int64_t loads = 0;
    // Checks each change before the device gets it. It is made at the first one.
    std::optional<RowLedger> ledger;
    // Whether `named` has given up its memory for a copy.
    bool is_unloaded = false;
  };
  struct Failure {
    absl::Status cause;
    bool is_replicated;
  };

  absl::Status Begin(uint64_t id, Entry& entry, const BeginCopy& step);
  absl::Status Load(Entry& entry, std::span<const Bytes> frames, const Owner& owner);
  absl::Status Finish(Entry& entry);
  absl::Status MakeRoomIfFull(Entry& entry, const absl::Status& loaded);
  absl::Status Apply(uint64_t id, Entry& entry, std::span<const Bytes> frames, const Owner& owner);
  absl::Status ApplyInTurn(Entry& entry, Session& session, Table& table, Bytes change,
                           const Owner& owner, std::vector<Effect>& effects);
  absl::Status Remove(uint64_t id, bool keep_aside);
  // Null if the session is being passed over, or is unknown.
  Entry* Find(uint64_t id);
  static SessionPtr TargetOf(const Entry& entry);
  absl::Status PassOverOnError(uint64_t id, const absl::Status& status);

  Runtime& runtime_;
  JobContext& context_;
  std::map<uint64_t, Entry> entries_;
  // Kept until the session's next copy is whole, so that its problem does not come and go.
  std::map<uint64_t, Failure> failures_;
  std::set<uint64_t> passed_over_;
  std::vector<uint64_t> newly_failed_;
  // For each replicated session, its last change reaching the disk.
  std::map<uint64_t, std::future<absl::Status>> unstored_;
};

}  // namespace hashery::replication
