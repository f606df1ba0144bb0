#include "engine/index/index.h"

#include "engine/core/hash.h"
#include "engine/index/kinds.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<Index>> Index::Create(Device& device, IndexKind kind,
                                                     int64_t capacity,
                                                     const IndexOptions& options) {
  switch (kind) {
    case IndexKind::kLinear:
      return NewLinearIndex(device, capacity, options);
    case IndexKind::kCuckoo:
      return NewCuckooIndex(device, capacity, options);
    case IndexKind::kSlab:
      return NewSlabIndex(device, capacity, options);
  }
  return InvalidArgument("unknown index ", static_cast<int>(kind));
}

absl::Status Index::Add(const StoredKeys& stored, const RowSequence& rows, int64_t count) {
  HASHERY_ASSIGN_OR_RETURN(const bool added, TryToAdd(stored, rows, count, count, 0));
  if (added) return absl::OkStatus();
  ++failures_;
  return Rebuild(stored);
}

// Each attempt has a new seed and the same memory, so a rebuild cannot run out of it. Only a tiny
// cuckoo index has any real chance of needing a second one.
absl::Status Index::Rebuild(const StoredKeys& stored) {
  constexpr int kMostAttempts = 100;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    Clear();
    HASHERY_ASSIGN_OR_RETURN(const bool added,
                             TryToAdd(stored, RowSequence{}, stored.end, stored.size, attempt));
    if (added) return absl::OkStatus();
    ++failures_;
    options_.seed = Mix(options_.seed + 1);
  }
  return absl::InternalError("the index found no place for its keys under any seed");
}

}  // namespace hashery
