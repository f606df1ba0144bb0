#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/index/cuckoo_steps.h"
#include "engine/index/kinds.h"

namespace hashery {
namespace {

constexpr int64_t kFewestBuckets = 8;
// Three choices of four slots can be filled to 0.998, but inserts slow down well before that.
constexpr double kFullLoad = 0.95;

class CuckooIndex final : public IndexWithLayout<cuckoo::Layout> {
 public:
  CuckooIndex(Device& device, const IndexOptions& options, Buffer<std::byte> slots,
              Buffer<uint32_t> failed)
      : IndexWithLayout(device, options),
        slots_(device, std::move(slots)),
        failed_(std::move(failed)) {
    Clear();
  }

  int64_t capacity() const override {
    const double load = std::max(kFullLoad, options().cuckoo_load);
    return static_cast<int64_t>(std::ceil(static_cast<double>(slots_.size()) * load));
  }
  int64_t next_capacity() const override { return capacity() / 2 * 3; }
  int64_t first_slots() const override { return slots_.size(); }
  int64_t bytes() const override { return slots_.held_bytes() + failed_.bytes(); }
  GrowableBuffer& slot_memory() override { return slots_.memory(); }
  int64_t slot_bytes() const override { return slots_.bytes(); }

 private:
  void EmptySlots() override {
    device().Fill(slots_.data(), Slot::kEmptyByte, slots_.bytes());
    device().Fill(failed_.data(), 0, failed_.bytes());
  }

  cuckoo::Layout layout() const override {
    return {slots_.data(), static_cast<uint64_t>(slots_.size() / cuckoo::Layout::kSlots),
            has_gaps()};
  }

  absl::StatusOr<bool> TryToAdd(const StoredKeys& stored, const RowSequence& rows, int64_t count,
                                int64_t /*live_count*/, int attempt) override {
    constexpr int kMostDoublings = 8;
    const int moves = options().cuckoo_moves << std::min(attempt, kMostDoublings);
    ForEachInWarps(device(), count,
                   cuckoo::Add{layout(), EntriesOf(stored, rows), moves, failed_.data()});
    HASHERY_ASSIGN_OR_RETURN(const uint32_t failed, device().Read(failed_.data()));
    return failed == 0;
  }

  FixedSlots slots_;
  const Buffer<uint32_t> failed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Index>> NewCuckooIndex(Device& device, int64_t capacity,
                                                      const IndexOptions& options) {
  const auto wanted = static_cast<int64_t>(std::ceil(
      static_cast<double>(capacity) / (options.is_tight ? kFullLoad : options.cuckoo_load)));
  const int64_t buckets = std::max(CeilDiv(wanted, cuckoo::Layout::kSlots), kFewestBuckets);
  HASHERY_ASSIGN_OR_RETURN(
      Buffer<std::byte> slots,
      device.Allocate(buckets * cuckoo::Layout::kSlots * int64_t{sizeof(Slot)}));
  HASHERY_ASSIGN_OR_RETURN(Buffer<uint32_t> failed, device.Allocate<uint32_t>(1));
  return std::make_unique<CuckooIndex>(device, options, std::move(slots), std::move(failed));
}

}  // namespace hashery
