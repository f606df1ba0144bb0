#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/core/table_spec.h"
#include "engine/device/growable_buffer.h"
#include "engine/index/row_views.h"

namespace hashery {

class IndexProbe;
namespace linear {
struct Add;
}  // namespace linear

// Choices that never change a result. Tests and benchmarks set all but the seed to reach rare
// paths.
struct IndexOptions {
  // Random, so that no one can choose keys that pile up.
  uint64_t seed = 0;
  // Off, a new GPU claims slots as older ones do.
  bool allow_wide_claim = true;
  // The shortest batch that goes through the index a part at a time. 0 lets it decide.
  int64_t shortest_partitioned_batch = 0;
  // The share of a cuckoo index's slots that the capacity asked for takes.
  double cuckoo_load = 0.9;
  // On, a new index is as full as one that is about to grow, and so takes the least memory.
  bool is_tight = false;
  // The keys that one cuckoo insert may displace before it gives up.
  int cuckoo_moves = 256;
};

struct Claimed {
  int64_t added = 0;
  // The rows of the added keys that found no empty slot, which the caller must Add once those rows
  // are live. `linear` leaves none.
  Buffer<uint32_t> leftover_rows;
  int64_t leftover_count = 0;
};

// Leads from a key to its row. It is derived from the rows, and can be rebuilt from them at any
// time. All pointers are to device memory.
class Index {
 public:
  // An empty index with a capacity of at least `capacity`.
  static absl::StatusOr<std::unique_ptr<Index>> Create(Device& device, IndexKind kind,
                                                       int64_t capacity,
                                                       const IndexOptions& options);

  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  virtual ~Index() = default;

  // The most keys that it should hold at once.
  virtual int64_t capacity() const = 0;
  // What to ask of its successor when it is full. Most kinds round that up a long way themselves.
  virtual int64_t next_capacity() const { return capacity() + 1; }
  // How many more keys can be added before what erased ones left behind must be cleared out.
  virtual int64_t headroom() const { return capacity(); }
  // The slots that a lookup's first read can reach.
  virtual int64_t first_slots() const = 0;
  virtual int64_t bytes() const = 0;
  // How often adding keys failed and led to a rebuild.
  int64_t failures() const { return failures_; }

  // Takes the memory to hold `size` keys, up to the capacity. Nothing else here allocates and
  // fails.
  virtual absl::Status Reserve(int64_t /*size*/) { return absl::OkStatus(); }
  virtual bool HasMemoryFor(int64_t /*size*/) const { return true; }
  virtual void Clear() = 0;

  // Writes each key's row, or kNoRow. It never reads what it has written.
  void Find(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) {
    FindAndRead(keys, count, stored, rows, {});
  }
  virtual void FindAndRead(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows,
                           const WordColumn& column) = 0;

  // For steps that look keys up themselves. See probe.h.
  virtual IndexProbe probe() const = 0;
  // All that a probe reads is in the first slot_bytes() of this memory.
  virtual GrowableBuffer& slot_memory() = 0;
  virtual int64_t slot_bytes() const = 0;

  // Adds the first `count` rows of a sequence, which `stored` already holds.
  absl::Status Add(const StoredKeys& stored, const RowSequence& rows, int64_t count);
  // If a step that cannot fail does that, fills it in for the caller to run, and returns true.
  virtual bool LeaveAddTo(linear::Add& /*step*/, const StoredKeys& /*stored*/,
                          const RowSequence& /*rows*/, int64_t /*count*/) {
    return false;
  }
  // Starts again from the live rows.
  absl::Status Rebuild(const StoredKeys& stored);

  // Removes the keys. Of the elements that have the same present key, any one gets the row; all
  // others get kNoRow.
  virtual void Remove(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) = 0;
  virtual void RemoveRows(const StoredKeys& stored, const uint32_t* rows, int64_t count) = 0;

  // Entry k counts the keys that k + 1 reads find.
  virtual absl::StatusOr<std::vector<int64_t>> ProbeLengths(const StoredKeys& stored) = 0;

  // A shortcut past Find and Add, for keys with exact fingerprints that fit even if all are new.
  // Gives absent keys the rows of `new_rows` in order of first appearance, and copies them to
  // those rows of `stored_keys` unless that is null.
  virtual absl::StatusOr<Claimed> Claim(const Keys& keys, int64_t count,
                                        const RowSequence& new_rows, int64_t* rows, bool* inserted,
                                        std::byte* stored_keys = nullptr) = 0;

 protected:
  Index(Device& device, const IndexOptions& options) : device_(device), options_(options) {}

  Device& device() const { return device_; }
  const IndexOptions& options() const { return options_; }

 private:
  // Adds those of the first `count` rows that are not erased, `live_count` in all. False if some
  // key found no place, which leaves the index incomplete. `attempt` counts the failures just
  // before.
  virtual absl::StatusOr<bool> TryToAdd(const StoredKeys& stored, const RowSequence& rows,
                                        int64_t count, int64_t live_count, int attempt) = 0;

  Device& device_;
  IndexOptions options_;
  int64_t failures_ = 0;
};

}  // namespace hashery
