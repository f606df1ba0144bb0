#include "engine/index/linear_index.h"

#include <algorithm>
#include <utility>

#include "engine/device/executor.h"
#include "engine/index/linear_steps.h"

namespace hashery {
namespace {

constexpr int64_t kFewestSlots = 32;

class LinearIndex final : public Index {
 public:
  LinearIndex(Device& device, Buffer<Slot> slots, const IndexOptions& options)
      : device_(device),
        options_(options),
        slots_(std::move(slots)),
        buckets_{.slots = slots_.data(),
                 .slot_mask = static_cast<uint64_t>(slots_.size() - 1),
                 .hash_shift = 64 - BitWidth(slots_.size() / linear::kBucketSlots - 1)} {
    Clear();
  }

  int64_t capacity() const override { return slots_.size() / 2; }
  // The gap above capacity() keeps a full table under churn from being cleared at every insert.
  int64_t headroom() const override { return slots_.size() / 8 * 5 - used_slots_; }
  int64_t bytes() const override { return slots_.bytes(); }

  void Clear() override {
    device_.Fill(slots_.data(), Slot::kEmptyByte, slots_.bytes());
    used_slots_ = 0;
  }

  void Find(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) override {
    ForEach(device_, count, linear::Find{buckets_, {keys, stored.keys, options_.seed}, rows});
  }

  void Add(const StoredKeys& stored, const RowSequence& rows, int64_t count,
           int64_t live_count) override {
    ForEach(device_, count,
            linear::Add{buckets_, stored, rows, options_.seed, options_.allow_wide_claim});
    used_slots_ += live_count;
  }

  void Remove(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) override {
    ForEach(device_, count, linear::Remove{buckets_, {keys, stored.keys, options_.seed}, rows});
  }

  bool CanClaim(const Keys& keys) const override { return keys.have_exact_fingerprints(); }

  absl::StatusOr<int64_t> Claim(const Keys& keys, int64_t count, const RowSequence& new_rows,
                                int64_t* rows, bool* inserted) override {
    device_.Fill(inserted, 1, count);
    ForEach(device_, count,
            linear::Claim{buckets_, keys, options_.seed, options_.allow_wide_claim,
                          new_rows.first_fresh, rows, inserted});
    HASHERY_ASSIGN_OR_RETURN(
        const int64_t added,
        ScanAndCount(device_, count, linear::NumberWinners{new_rows, inserted, rows}));
    used_slots_ += added;
    if (added == 0) return 0;

    const Query query{keys, keys, options_.seed};
    if (added < count || new_rows.free_count > 0) {
      ForEach(device_, count,
              linear::CommitWinners{buckets_, query, new_rows.first_fresh, inserted, rows});
    }
    if (added < count) ForEach(device_, count, linear::ResolveLosers{buckets_, query, rows});
    return added;
  }

 private:
  Device& device_;
  const IndexOptions options_;
  const Buffer<Slot> slots_;
  const linear::Buckets buckets_;
  int64_t used_slots_ = 0;  // Live or erased.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Index>> NewLinearIndex(Device& device, int64_t capacity,
                                                      const IndexOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(
      Buffer<Slot> slots,
      device.Allocate<Slot>(NextPowerOfTwo(std::max(2 * capacity, kFewestSlots))));
  return std::make_unique<LinearIndex>(device, std::move(slots), options);
}

}  // namespace hashery
