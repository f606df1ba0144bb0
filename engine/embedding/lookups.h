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
  Lookups(Device& device, std::vector<Lookup> lookups)
      : device_(device), lookups_(std::move(lookups)), to_insert_(lookups_.size()) {}

  // Waits for the device, unless no lookup has row splits, a default other than zero, or inserts.
  // With OnStream's flag, lookups that only read do not wait behind a busy stream either. Bad row
  // splits then raise the flag, and give NaN. Such lookups may be dropped without a Wait.
  absl::Status Find(uint32_t* late_refusal = nullptr);

  // Whether Insert changes the table: its keys, its candidates or its rows' stamps.
  bool writes(size_t lookup) const { return to_insert_[lookup].writes; }
  int64_t keys_to_insert(size_t lookup) const { return std::ssize(to_insert_[lookup].positions); }
  // Does all that an insert of the lookup's keys would, or fails and does nothing. Pool must
  // follow, since it writes the new rows and the stamps of all the tables together.
  absl::Status Insert(size_t lookup);
  // After Pool, of a lookup that writes: each key's row or a negative number, in device memory.
  const int32_t* rows(size_t lookup) const { return to_insert_[lookup].rows; }

  // An absent key counts as its column's default. It fails only if the device has.
  absl::Status Pool();

 private:
  struct ToInsert {
    NamedRows named(const Lookup& lookup) const {
      return {rows, lookup.bags.key_count, {}, padding};
    }

    bool writes = false;
    Keys keys;  // The private copy.
    int32_t* rows = nullptr;
    int64_t padding = 0;
    std::span<const uint32_t> positions;  // Of the keys that get a row.
    // Under admission, the lookup's request in that of its launch, and what becomes of the counts.
    std::optional<size_t> request;
    Candidates::Change change;
    std::optional<RowSequence> new_rows;  // Set by Insert, for Pool to fill.
  };

  absl::Status ListKeysToInsert(const FoundKeys& found, size_t first_lookup);
  absl::Status ListKeysToAdmit(const FoundKeys& found, KeyAdmission& admission,
                               size_t first_lookup);
  absl::Status FinishInserts(size_t first_lookup, size_t end_lookup);
  void NoteInserts(const FoundKeys& found, const KeyAdmission& admission, size_t first_lookup);
  void PoolOneLaunch(const FoundKeys& found, size_t first_lookup);
  template <typename T>
  absl::StatusOr<T*> Keep(int64_t count);

  Device& device_;
  const std::vector<Lookup> lookups_;
  std::deque<FoundKeys> launches_;
  bool has_reports_ = false;
  std::deque<KeyAdmission> admissions_;  // For each launch.
  std::vector<ToInsert> to_insert_;      // For each lookup.
  std::vector<Buffer<std::byte>> kept_;
};

}  // namespace hashery::embedding
