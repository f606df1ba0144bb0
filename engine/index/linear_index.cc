#include <algorithm>
#include <utility>

#include "engine/device/sorter.h"
#include "engine/index/kinds.h"
#include "engine/index/linear_steps.h"

namespace hashery {
namespace {

using linear::WinnerGroup;

constexpr int64_t kFewestSlots = 32;

class LinearIndex final : public IndexWithLayout<linear::Layout> {
 public:
  LinearIndex(Device& device, const IndexOptions& options, Buffer<Slot> slots)
      : IndexWithLayout(device, options), slots_(std::move(slots)) {
    Clear();
  }

  int64_t capacity() const override { return slots_.size() / 2; }
  // The gap above capacity() keeps a full table under churn from being cleared at every insert.
  int64_t headroom() const override { return slots_.size() / 8 * 5 - used_slots_; }
  int64_t first_slots() const override { return slots_.size(); }
  int64_t bytes() const override { return slots_.bytes(); }

  void Clear() override {
    device().Fill(slots_.data(), Slot::kEmptyByte, slots_.bytes());
    used_slots_ = 0;
  }

  bool CanClaim(const Keys& keys) const override { return keys.have_exact_fingerprints(); }

  absl::StatusOr<int64_t> Claim(const Keys& keys, int64_t count, const RowSequence& new_rows,
                                int64_t* rows, bool* inserted) override {
    linear::Claim claim{
        layout(), keys,    options().seed, options().allow_wide_claim, new_rows.first_fresh,
        rows,     inserted};
    HASHERY_ASSIGN_OR_RETURN(const Buffer<WinnerGroup> groups,
                             device().Allocate<WinnerGroup>(CeilDiv(count, WinnerGroup::kSize)));
    const auto rank_winners = [&](int64_t first_elements) {
      return ScanAndCount(
          device(), CeilDiv(first_elements, WinnerGroup::kSize),
          linear::RankWinners{Keys(inserted, WinnerGroup::kSize), first_elements, groups.data()});
    };
    device().Fill(inserted, 1, count);

    // Out of order, each element that is not new costs two more random writes. So the start of the
    // batch goes first, to show whether the rest is worth sorting.
    bool partition = IsWorthPartitioning(keys, count);
    if (partition) {
      const int64_t sample = CeilDiv(count, 64);
      ForEachInWarps(device(), sample, claim);
      HASHERY_ASSIGN_OR_RETURN(const int64_t won, rank_winners(sample));
      partition = won >= sample - sample / 512;
      claim.first_position = sample;
    }
    if (!partition || !ClaimInPartitions(claim, count - claim.first_position)) {
      ForEachInWarps(device(), count - claim.first_position, claim);
    }

    HASHERY_ASSIGN_OR_RETURN(const int64_t added, rank_winners(count));
    used_slots_ += added;
    if (added > 0) {
      ForEachInWarps(device(), count,
                     linear::Settle{SearchFor(keys, keys), new_rows, groups.data(), rows});
    }
    return added;
  }

 private:
  linear::Layout layout() const override {
    const auto last_bucket = static_cast<uint32_t>(slots_.size() / linear::Layout::kSlots - 1);
    return {slots_.data(), last_bucket, 64 - BitWidth(last_bucket)};
  }

  absl::StatusOr<bool> TryToAdd(const StoredKeys& stored, const RowSequence& rows, int64_t count,
                                int64_t live_count, int /*attempt*/) override {
    ForEach(device(), count, linear::Add{layout(), EntriesOf(stored, rows)});
    used_slots_ += live_count;
    return true;
  }

  // It pays when the index is far larger than the cache, and the batch puts several keys in each of
  // its memory pages.
  bool IsWorthPartitioning(const Keys& keys, int64_t count) const {
    if (keys.bytes() > int{sizeof(uint64_t)}) return false;
    if (const int64_t shortest = options().shortest_partitioned_batch; shortest > 0) {
      return count >= shortest;
    }
    return !device().is_cpu() && count >= std::max(int64_t{1} << 23, slots_.size() / 4);
  }

  // Claims in the order of the top hash bits, so that the part of the index being written stays in
  // the cache. False if there is no memory for that.
  bool ClaimInPartitions(const linear::Claim& claim, int64_t count) {
    // Partitions of 16 MiB measured best, and 8 bits are one pass of the sort.
    const int bits = std::clamp(BitWidth(slots_.bytes() >> 25), 1, 8);
    absl::StatusOr<Sorter<uint64_t>> sorter = Sorter<uint64_t>::Create(device(), count);
    if (!sorter.ok()) return false;
    ForEach(device(), count,
            linear::ListHashes{claim.keys, claim.seed, claim.first_position, sorter->keys(),
                               sorter->values()});
    sorter->Sort(64 - bits, 64);
    ForEach(
        device(), count,
        linear::ClaimListed{claim, sorter->keys(), sorter->values(),
                            UINT64_MAX / std::max<int64_t>(count, 1), uint64_t{3} << (62 - bits)});
    return true;
  }

  const Buffer<Slot> slots_;
  int64_t used_slots_ = 0;  // Live or blocked.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Index>> NewLinearIndex(Device& device, int64_t capacity,
                                                      const IndexOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(
      Buffer<Slot> slots,
      device.Allocate<Slot>(NextPowerOfTwo(std::max(2 * capacity, kFewestSlots))));
  return std::make_unique<LinearIndex>(device, options, std::move(slots));
}

}  // namespace hashery
