#include <algorithm>
#include <utility>

#include "engine/index/kinds.h"

namespace hashery {
namespace {

constexpr int64_t kFewestSlots = 32;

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

  // The other kinds' further reads leave the part, and so their finds are faster in order.
  void FindAndRead(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows,
                   const WordColumn& column) override {
    if (!parts().PaysForReads(keys, count) ||
        !parts().Look<by_part::Action::kFind>(SearchFor(keys, stored.keys), count, rows, column)) {
      IndexWithLayout::FindAndRead(keys, count, stored, rows, column);
    }
  }

  bool LeaveAddTo(linear::Add& step, const StoredKeys& stored, const RowSequence& rows,
                  int64_t count) override {
    step = {layout(), EntriesOf(stored, rows)};
    used_slots_ += count;
    return true;
  }

  absl::StatusOr<Claimed> Claim(const Keys& keys, int64_t count, const RowSequence& new_rows,
                                int64_t* rows, bool* inserted, std::byte* stored_keys) override {
    HASHERY_ASSIGN_OR_RETURN(Claimed claimed, IndexWithLayout::Claim(keys, count, new_rows, rows,
                                                                     inserted, stored_keys));
    used_slots_ += claimed.added;
    return claimed;
  }

 private:
  void EmptySlots() override {
    device().Fill(slots_.data(), Slot::kEmptyByte, slots_.bytes());
    used_slots_ = 0;
  }

  linear::Layout layout() const override {
    return linear::Layout::Of(slots_.data(), slots_.size() / linear::Layout::kSlots);
  }

  absl::StatusOr<bool> TryToAdd(const StoredKeys& stored, const RowSequence& rows, int64_t count,
                                int64_t live_count, int /*attempt*/) override {
    ForEach(device(), count, linear::Add{layout(), EntriesOf(stored, rows)});
    used_slots_ += live_count;
    return true;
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
