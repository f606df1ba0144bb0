#include <algorithm>
#include <utility>

#include "engine/device/growable_buffer.h"
#include "engine/index/kinds.h"
#include "engine/index/slab_steps.h"

namespace hashery {
namespace {

constexpr int64_t kSlabBytes = slab::Layout::kSlots * sizeof(Slot);
constexpr int64_t kFewestHeads = 4;
// Keys to a chain: few overflow at the first figure, and most chains have two or three slabs at the
// second.
constexpr int64_t kKeysPerNewChain = 5;
constexpr int64_t kKeysPerFullChain = 15;

class SlabIndex final : public IndexWithLayout<slab::Layout> {
 public:
  SlabIndex(Device& device, const IndexOptions& options, int64_t heads, Buffer<uint32_t> asked)
      : IndexWithLayout(device, options),
        heads_(heads),
        slabs_(device),
        slabs_asked_for_(std::move(asked)) {}

  int64_t capacity() const override { return heads_ * kKeysPerFullChain; }
  int64_t first_slots() const override { return heads_ * slab::Layout::kKeySlots; }
  int64_t bytes() const override { return slabs_.bytes() + slabs_asked_for_.bytes(); }
  GrowableBuffer& slot_memory() override { return slabs_; }
  int64_t slot_bytes() const override { return slab_count_ * kSlabBytes; }

  bool HasMemoryFor(int64_t size) const override { return SlabsFor(size) <= slab_count_; }
  absl::Status Reserve(int64_t size) override {
    const int64_t needed = SlabsFor(size);
    if (needed <= slab_count_) return absl::OkStatus();
    const int64_t count = needed + (needed - heads_) / 8;
    HASHERY_RETURN_IF_ERROR(slabs_.Reserve(count * kSlabBytes));
    EmptySlabs(std::exchange(slab_count_, count));
    return absl::OkStatus();
  }

 private:
  void EmptySlots() override {
    EmptySlabs(0);
    device().Fill(slabs_asked_for_.data(), 0, slabs_asked_for_.bytes());
  }

  slab::Layout layout() const override {
    return {slabs_.data<Slot>(), static_cast<uint64_t>(heads_)};
  }

  // Rebuilt chains have a full slab before each slab from the pool, so this many always suffice.
  int64_t SlabsFor(int64_t size) const { return heads_ + size / slab::Layout::kKeySlots; }

  void EmptySlabs(int64_t first) {
    device().Fill(slabs_.data() + first * kSlabBytes, Slot::kEmptyByte,
                  (slab_count_ - first) * kSlabBytes);
  }

  absl::StatusOr<bool> TryToAdd(const StoredKeys& stored, const RowSequence& rows, int64_t count,
                                int64_t /*live_count*/, int /*attempt*/) override {
    const auto pool_size = static_cast<uint32_t>(slab_count_ - heads_);
    ForEachInWarps(
        device(), count,
        slab::Add{layout(), EntriesOf(stored, rows), pool_size, slabs_asked_for_.data()});
    HASHERY_ASSIGN_OR_RETURN(const uint32_t asked_for, device().Read(slabs_asked_for_.data()));
    return asked_for <= pool_size;
  }

  const int64_t heads_;
  GrowableBuffer slabs_;
  int64_t slab_count_ = 0;
  const Buffer<uint32_t> slabs_asked_for_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Index>> NewSlabIndex(Device& device, int64_t capacity,
                                                    const IndexOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(Buffer<uint32_t> asked, device.Allocate<uint32_t>(1));
  device.Fill(asked.data(), 0, asked.bytes());
  auto index = std::make_unique<SlabIndex>(
      device, options,
      std::max(CeilDiv(capacity, options.is_tight ? kKeysPerFullChain : kKeysPerNewChain),
               kFewestHeads),
      std::move(asked));
  HASHERY_RETURN_IF_ERROR(index->Reserve(capacity));
  return index;
}

}  // namespace hashery
