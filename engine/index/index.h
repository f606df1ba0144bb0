#pragma once

#include <cstdint>
#include <memory>

#include "engine/core/table_spec.h"
#include "engine/device/device.h"
#include "engine/index/row_views.h"

namespace hashery {

// Choices that never change a result.
struct IndexOptions {
  // Random, so that no one can choose keys that pile up.
  uint64_t seed = 0;
  // Off only to test on a new GPU the claim that older ones use.
  bool allow_wide_claim = true;
};

// Leads from a key to its row. It is derived from the rows, which its table can add again at any
// time. All pointers are to device memory.
class Index {
 public:
  // An empty index with room for at least `capacity` keys.
  static absl::StatusOr<std::unique_ptr<Index>> Create(Device& device, IndexKind kind,
                                                       int64_t capacity,
                                                       const IndexOptions& options);

  Index() = default;
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  virtual ~Index() = default;

  // The most keys that it should hold at once.
  virtual int64_t capacity() const = 0;
  // How many more keys can be added before what erased ones left behind must be cleared out.
  virtual int64_t headroom() const = 0;
  virtual int64_t bytes() const = 0;

  virtual void Clear() = 0;

  // Writes each key's row, or kNoRow.
  virtual void Find(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) = 0;

  // Adds those of the first `count` rows of a sequence that are not erased, `live_count` in all.
  // Their keys are distinct and absent, and they fit.
  virtual void Add(const StoredKeys& stored, const RowSequence& rows, int64_t count,
                   int64_t live_count) = 0;

  // Removes the keys. Of the elements that have the same present key, any one gets the row; all
  // others get kNoRow.
  virtual void Remove(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) = 0;

  // A shortcut past Find and Add, for when the keys fit even if all are new. Gives absent keys the
  // rows of `new_rows` in order of first appearance, and returns how many there were.
  virtual bool CanClaim(const Keys& /*keys*/) const { return false; }
  virtual absl::StatusOr<int64_t> Claim(const Keys& /*keys*/, int64_t /*count*/,
                                        const RowSequence& /*new_rows*/, int64_t* /*rows*/,
                                        bool* /*inserted*/) {
    return absl::UnimplementedError("this index cannot claim");
  }
};

}  // namespace hashery
