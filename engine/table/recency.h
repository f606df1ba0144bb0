#pragma once

#include <cstdint>

#include "engine/table/batch_rows.h"
#include "engine/table/row_store.h"

namespace hashery {

// Least-recently-used order. Each request has a sequence number and stamps the rows that it names;
// ties go to the lower row.
//
// Ordering every row for each eviction would cost a pass over the table. Instead the oldest
// sixteenth is listed once, in order, and evictions work through that list. A listed row that has
// since been stamped or erased is passed over: it is newer than all the others.
class Recency {
 public:
  Recency(Device& device, const RowStore& rows) : device_(device), rows_(rows) {}

  int64_t bytes() const { return oldest_.bytes(); }

  void Stamp(const NamedRows& named);

  // Makes sure that `count` rows are ready to be picked, of which a Stamp may yet take some away.
  absl::Status LineUp(int64_t count);
  // Lists the `count` least recently used rows, oldest first. It takes no memory.
  absl::Status Pick(int64_t count, uint32_t* list);

  // For rows that come with their stamps: goes on from the newest.
  absl::Status Resume();
  // Gives back the list's memory.
  void Forget();

 private:
  absl::Status ListOldest(int64_t count);
  absl::StatusOr<int64_t> CountRowsUpTo(uint64_t stamp) const;

  Device& device_;
  const RowStore& rows_;
  uint64_t now_ = 0;
  // The list, and then one word for Pick to report in.
  Buffer<uint32_t> oldest_;
  int64_t listed_ = 0;
  uint64_t newest_listed_ = 0;
  int64_t next_ = 0;    // Entries before this are used up.
  int64_t window_ = 0;  // The entries from next_ on that LineUp chose.
};

}  // namespace hashery
