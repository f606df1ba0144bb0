#pragma once

// Pools the vectors of several tables in shared launches.
//
//   Lookups lookups(device, {{users, user_vectors}, {tags, tag_vectors, DType::kBfloat16, true}});
//   lookups.Find();     // Fails if some row_splits are bad. It changes nothing.
//   lookups.Insert(1);  // For each lookup that inserts.
//   lookups.Pool();     // Queues the steps that write the results.
//   device.Wait();

#include <deque>
#include <optional>
#include <vector>

#include "engine/embedding/found_keys.h"

namespace hashery::embedding {

struct Lookup {
  Bags bags;
  void* result = nullptr;  // A vector for each bag, in device memory.
  DType result_dtype = DType::kFloat32;
  bool inserts = false;
};

// A table that a lookup inserts into must be in no other lookup. The device must be waited for
// before this object is dropped.
class Lookups {
 public:
  // What an insert gave for each of the keys that it named, in device memory. Both are null for a
  // table whose rows have no stamps, since the insert then changed no row that was there.
  struct Named {
    const int64_t* rows = nullptr;
    const bool* inserted = nullptr;
  };

  Lookups(Device& device, std::vector<Lookup> lookups)
      : device_(device), lookups_(std::move(lookups)), to_insert_(lookups_.size()) {}

  // Waits for the device, unless no lookup has row splits, a default other than zero, or inserts.
  // With OnStream's flag, lookups that only read do not wait behind a busy stream either. Bad row
  // splits then raise the flag, and give NaN. Such lookups may be dropped without a Wait.
  absl::Status Find(uint32_t* late_refusal = nullptr);

  // The distinct keys that Insert names: the absent ones, or all in a table that stamps its rows.
  int64_t keys_to_insert(size_t lookup) const { return std::ssize(to_insert_[lookup].positions); }
  // Adds all of the lookup's absent keys, in order of first appearance, or fails and adds none.
  // Pool must follow, since it writes the new rows of all the tables together.
  absl::StatusOr<Named> Insert(size_t lookup);

  // An absent key counts as its column's default. It fails only if the device has.
  absl::Status Pool();

 private:
  struct ToInsert {
    Keys keys;  // The private copy.
    std::span<const uint32_t> positions;
    bool is_done = false;
    std::optional<RowSequence> new_rows;  // Set if Pool has yet to fill them.
  };

  absl::Status FinishInserts(size_t first_lookup, size_t end_lookup);
  void PoolOneLaunch(const FoundKeys& found, size_t first_lookup);
  absl::Status ListKeysToInsert(const FoundKeys& found, size_t first_lookup);
  template <typename T>
  absl::StatusOr<T*> Keep(int64_t count);

  Device& device_;
  const std::vector<Lookup> lookups_;
  std::deque<FoundKeys> launches_;
  bool has_reports_ = false;
  std::vector<ToInsert> to_insert_;  // For each lookup.
  std::vector<Buffer<std::byte>> kept_;
};

}  // namespace hashery::embedding
