#pragma once

#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/core/durability.h"
#include "engine/core/internal/row_layout.h"
#include "engine/storage/frames.h"
#include "engine/storage/history.h"

namespace hashery {

// A change is what one batch of requests did to a table, as a list of effects in one frame. Effects
// hold results and not requests, so that replaying them depends on no arithmetic, clock or policy.
namespace effect {

// Erases live rows, which go on the free list in this order if rows are reused.
struct Release {
  Bytes rows;  // uint32 each.
};

// Makes rows live as new keys do: off the free list, and then from the end.
struct Take {
  int64_t count;
};

// Makes the rows from the table's end up to this one live.
struct Extend {
  int64_t end;
};

// Sets some arrays' entries, for the rows listed or else for those from `first` on.
struct Write {
  static constexpr int64_t kListed = -1;

  ArraySet arrays;
  int64_t count;
  int64_t first = kListed;
  Bytes rows;    // uint32 each.
  Bytes values;  // All of the first array's entries, then the second's, and so on.
  // Whether each array that CanHoldRuns is in that form. DecodeChange undoes this, and the values
  // that it gives are then in `expanded`.
  bool has_runs = false;
  Owner expanded;

  // Each array's number, with its part of `values`. `all` is the arrays that the table has.
  absl::InlinedVector<std::pair<int, Bytes>, 8> ByArray(const RowArrays& all) const;
};

// Forgets the rows from `end` on, which are all erased.
struct Truncate {
  int64_t end;
};

struct Clear {};

struct SetTotals {
  int64_t evicted;
  int64_t expired;
};

struct SetIndex {
  IndexKind index;
};

// What a request with an id was told. A sequence of 0 only raises the client's oldest_pending.
struct Remember {
  RequestId id;
  Bytes result;
};

struct SetVersion {
  SessionVersion version;
};

// Gives a table these columns. One that equals a present column keeps its values, even if it
// moves. Any other holds its default in every row.
struct SetColumns {
  std::vector<ColumnSpec> columns;
};

// Sets the count of updates that a column has had.
struct SetSteps {
  uint8_t column;
  int64_t steps;
};

// Adds to the table's ChangeHistory.
using Note = ChangeNote;

// Freezes or thaws a table.
struct SetFrozen {
  bool frozen;
};

using ChangeCandidates = CandidateChange;

// Sets the time by which a table that evicts by frequency ages its counts.
struct SetClock {
  int64_t clock;
};

}  // namespace effect

// The stored tag is one more than the position here.
using Effect =
    std::variant<effect::Release, effect::Take, effect::Extend, effect::Write, effect::Truncate,
                 effect::Clear, effect::SetTotals, effect::SetIndex, effect::Remember,
                 effect::SetVersion, effect::SetColumns, effect::SetSteps, effect::Note,
                 effect::SetFrozen, effect::ChangeCandidates, effect::SetClock>;

// Takes a session's changes, in the order of their commits. Append is called on a lane, and so must
// not block.
class ChangeSink {
 public:
  virtual ~ChangeSink() = default;
  virtual void Append(Record change) = 0;
  // A sink that wants no more changes is dropped at the session's next write.
  virtual bool is_closed() const { return false; }
};

// More than an effect takes apart from its arrays.
inline constexpr int64_t kEffectOverhead = 40;

// `change` has the type kChange. `owner` keeps the effect's arrays alive, or else they are copied.
void AddEffect(Record& change, const Effect& effect, const Owner& owner = nullptr);

// The effects point into `payload`, or own their values. RowLedger checks whether they fit the
// table's state.
absl::StatusOr<std::vector<Effect>> DecodeChange(Bytes payload, const RowArrays& arrays);

}  // namespace hashery
