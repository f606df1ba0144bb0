#pragma once

// The counts of the keys that inserts have named, but not yet `admit_after` times.
//
// They are a list of entries in the order in which they were written, and a hash table that leads
// from a key to its last entry. A change appends an entry and zeroes the count of the key's earlier
// one, so an entry is current if its count is above zero. The oldest current entries are the ones
// to forget, and no slot or seed has a say in that. A full list is compacted in place, so a table
// on a full device can go on counting, and be saved and loaded.

#include <cstdint>
#include <memory>

#include "engine/core/internal/row_layout.h"
#include "engine/device/growable_buffer.h"
#include "engine/table/counts/candidate_steps.h"

namespace hashery {

class Candidates {
 public:
  // A CandidateChange in device memory, whose keys are at some positions of a batch.
  struct Change {
    Keys keys;
    const uint32_t* positions = nullptr;
    const uint32_t* counts = nullptr;
    int64_t length = 0;
    int64_t gained = 0;  // Keys that get their first count.
    int64_t lost = 0;    // Keys whose count becomes 0.
  };
  // The change is there after the device's next Wait.
  struct Download {
    Buffer<std::byte> memory;  // Pinned.
    CandidateChange change;
  };

  Candidates(Device& device, const TableSpec& spec, uint64_t seed);

  int64_t size() const { return size_; }
  int64_t limit() const { return limit_; }
  int64_t bytes() const { return BytesAfterReserving(0); }
  // What the change adds to bytes() for good.
  int64_t AddedBytes(const Change& change) const;
  // Valid until the next call that is not const.
  candidate_steps::View view() const;

  // Takes the memory for a change of this length, and alters no count.
  absl::Status Reserve(int64_t length);
  // After Reserve. If more than limit() keys then have a count, it forgets the oldest.
  void Apply(const Change& change);
  // Repeats another table's change. Its bytes must stay until the device's next Wait.
  absl::Status Load(const CandidateChange& change);
  // Gives back spare memory.
  void Shrink();
  void Clear();

  // The next Apply goes there too, if `download` still lives. It must have the memory for it.
  void DownloadNextChangeTo(std::weak_ptr<Download> download) { download_ = std::move(download); }
  // The change that gives a new table these counts. It waits for the device.
  absl::StatusOr<std::shared_ptr<Download>> DownloadAll() const;

 private:
  int64_t BytesAfterReserving(int64_t capacity) const;
  absl::Status ReserveArrays(int64_t capacity);
  void TrimTo(int64_t capacity);
  // For `length` more entries. A list that has to grow gets one in `spare_share` to spare.
  absl::Status MakeRoom(int64_t length, int64_t spare_share);
  absl::Status Rebuild(int64_t capacity);
  // Leaves only the current entries, and spoils the slots.
  absl::Status Compact();
  // Copies at most `most` current ones of `count` entries, and returns how many. It waits.
  absl::StatusOr<int64_t> CopyCurrent(int64_t first, int64_t count, int64_t most, std::byte* keys,
                                      std::byte* counts) const;
  // For the entries from the list's end on, which are written already.
  void IndexEntries(int64_t count);
  void ForgetOldest(int64_t count);
  void DownloadEntries(int64_t first, Download& to) const;

  Device& device_;
  const int key_bytes_;
  const int64_t limit_;
  const uint64_t seed_;
  GrowableBuffer keys_;
  GrowableBuffer counts_;
  GrowableBuffer slots_;
  int64_t capacity_ = 0;
  int64_t end_ = 0;
  int64_t size_ = 0;  // The number of current entries.
  std::weak_ptr<Download> download_;
};

}  // namespace hashery
