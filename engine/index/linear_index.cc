#include <algorithm>
#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/index/kinds.h"
#include "engine/index/linear_by_part.h"

namespace hashery {
namespace {

using Links = PartitionView::Links;

constexpr int64_t kFewestSlots = 32;
// With fewer keys a GPU works on several parts at once, which only writes gain enough to afford.
constexpr int64_t kFewestClaimedByPart = int64_t{1} << 23;
constexpr int64_t kFewestFoundByPart = int64_t{3} << 24;
// The cache serves a good share of a smaller index as it is.
constexpr int64_t kSmallestPartitionedIndex = int64_t{256} << 20;

class LinearIndex final : public IndexWithLayout<linear::Layout> {
 public:
  LinearIndex(Device& device, const IndexOptions& options, Buffer<std::byte> slots)
      : IndexWithLayout(device, options), slots_(device, std::move(slots)) {
    Clear();
  }

  int64_t capacity() const override { return slots_.size() / 2; }
  // The gap above capacity() keeps a full table under churn from being cleared at every insert.
  int64_t headroom() const override { return slots_.size() / 8 * 5 - used_slots_; }
  int64_t first_slots() const override { return slots_.size(); }
  int64_t bytes() const override { return slots_.held_bytes(); }
  GrowableBuffer& slot_memory() override { return slots_.memory(); }
  int64_t slot_bytes() const override { return slots_.bytes(); }

  void Clear() override {
    device().Fill(slots_.data(), Slot::kEmptyByte, slots_.bytes());
    used_slots_ = 0;
  }

  void FindAndRead(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows,
                   const WordColumn& column) override {
    const bool partition =
        IsWorthPartitioning(keys, count, std::max(slots_.size() / 8 * 3, kFewestFoundByPart));
    if (!partition || !FindByPart(keys, count, stored, rows, column).ok()) {
      IndexWithLayout::FindAndRead(keys, count, stored, rows, column);
    }
  }

  bool LeaveAddTo(linear::Add& step, const StoredKeys& stored, const RowSequence& rows,
                  int64_t count) override {
    step = {layout(), EntriesOf(stored, rows)};
    used_slots_ += count;
    return true;
  }

  bool CanClaim(const Keys& keys) const override { return keys.have_exact_fingerprints(); }

  absl::StatusOr<int64_t> Claim(const Keys& keys, int64_t count, const RowSequence& new_rows,
                                int64_t* rows, bool* inserted) override {
    linear::Claim claim{
        layout(), keys,    options().seed, options().allow_wide_claim, new_rows.first_fresh,
        rows,     inserted};
    HASHERY_ASSIGN_OR_RETURN(const Buffer<FlagGroup> groups,
                             device().Allocate<FlagGroup>(CeilDiv(count, FlagGroup::kSize)));
    device().Fill(inserted, 1, count);

    // Out of order, each element that is not new costs two more random writes. So the start of the
    // batch goes first, to show whether the rest is worth partitioning.
    bool partition =
        IsWorthPartitioning(keys, count, std::max(slots_.size() / 4, kFewestClaimedByPart));
    if (partition) {
      const int64_t sample = CeilDiv(count, 64);
      ForEachInWarps(device(), sample, claim);
      HASHERY_ASSIGN_OR_RETURN(const int64_t won,
                               RankFlags(device(), inserted, sample, groups.data()));
      partition = won >= sample - sample / 512;
      claim.first_position = sample;
    }
    if (!partition || !ClaimByPart(claim, count - claim.first_position).ok()) {
      ForEachInWarps(device(), count - claim.first_position, claim);
    }

    HASHERY_ASSIGN_OR_RETURN(const int64_t added,
                             RankFlags(device(), inserted, count, groups.data()));
    used_slots_ += added;
    if (added == count && new_rows.free_count == 0) {
      ForEach(device(), count, linear::ConfirmRows{new_rows.first_fresh, rows});
    } else if (added > 0) {
      ForEachInWarps(device(), count,
                     linear::Settle{SearchFor(keys, keys), new_rows, groups.data(), rows});
    }
    return added;
  }

 private:
  linear::Layout layout() const override {
    return linear::Layout::Of(slots_.data(), slots_.size() / linear::Layout::kSlots);
  }

  absl::StatusOr<bool> TryToAdd(const StoredKeys& stored, const RowSequence& rows, int64_t count,
                                int64_t live_count, int /*attempt*/) override {
    ForEach(device(), count, linear::Add{layout(), EntriesOf(stored, rows)});
    used_slots_ += live_count;
    return true;
  }

  // It reads the whole index once, which pays from `fewest` keys on.
  bool IsWorthPartitioning(const Keys& keys, int64_t count, int64_t fewest) const {
    if (keys.bytes() > int{sizeof(uint64_t)}) return false;
    if (const int64_t shortest = options().shortest_partitioned_batch; shortest > 0) {
      return count >= shortest;
    }
    return !device().is_cpu() && count >= fewest && slots_.bytes() >= kSmallestPartitionedIndex &&
           slots_.bytes() <= Partitions::kLargestArray;
  }

  absl::StatusOr<Partitions> NewPartitions(int64_t count, Links kept) const {
    return Partitions::Create(device(), count, kept, slots_.data(), slots_.bytes());
  }

  // These two fail, having done nothing, if there is no memory for the partitions.
  absl::Status ClaimByPart(const linear::Claim& claim, int64_t count) {
    HASHERY_ASSIGN_OR_RETURN(const Partitions partitions, NewPartitions(count, Links::kOrigins));
    const PartitionView& view = partitions.view();
    Partition(device(), view, linear::HashKeys{claim.keys, claim.seed, claim.first_position});
    ForEachByPart(device(), view, linear::ClaimByPart{claim, view});
    return absl::OkStatus();
  }

  absl::Status FindByPart(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows,
                          const WordColumn& column) {
    static_assert(kMaxRows <= INT32_MAX);
    HASHERY_ASSIGN_OR_RETURN(const Partitions partitions, NewPartitions(count, Links::kPlaces));
    HASHERY_ASSIGN_OR_RETURN(const Buffer<int32_t> found, device().Allocate<int32_t>(count));
    const PartitionView& view = partitions.view();
    Partition(device(), view, linear::HashKeys{keys, options().seed, 0});
    ForEachByPart(device(), view,
                  linear::FindByPart{SearchFor(keys, stored.keys), view.keys, found.data()});
    ForEach(device(), linear::ReportRows::Elements(count),
            linear::ReportRows{view, found.data(), rows, column});
    return absl::OkStatus();
  }

  FixedSlots slots_;
  int64_t used_slots_ = 0;  // Live or blocked.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Index>> NewLinearIndex(Device& device, int64_t capacity,
                                                      const IndexOptions& options) {
  const int64_t count = NextPowerOfTwo(std::max(2 * capacity, kFewestSlots));
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> slots, device.Allocate(count * int64_t{sizeof(Slot)}));
  return std::make_unique<LinearIndex>(device, options, std::move(slots));
}

}  // namespace hashery
