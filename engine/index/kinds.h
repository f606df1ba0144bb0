#pragma once

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "engine/device/executor.h"
#include "engine/index/index.h"
#include "engine/index/probe.h"
#include "engine/index/search.h"

namespace hashery {

// Each kind's *_steps.h describes it.
absl::StatusOr<std::unique_ptr<Index>> NewLinearIndex(Device& device, int64_t capacity,
                                                      const IndexOptions& options);
absl::StatusOr<std::unique_ptr<Index>> NewCuckooIndex(Device& device, int64_t capacity,
                                                      const IndexOptions& options);
absl::StatusOr<std::unique_ptr<Index>> NewSlabIndex(Device& device, int64_t capacity,
                                                    const IndexOptions& options);

// The part of an index that follows from its layout. A kind adds how keys get in.
template <typename Layout>
class IndexWithLayout : public Index {
 public:
  void FindAndRead(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows,
                   const WordColumn& column) override {
    ForEachInWarps(device(), count, FindKeys<Layout>{SearchFor(keys, stored.keys), rows, column});
  }

  IndexProbe probe() const final { return {layout(), options().seed}; }

  void Remove(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) final {
    ForEachInWarps(device(), count,
                   RemoveKeys<Layout>{SearchFor(keys, stored.keys), nullptr, rows});
  }

  void RemoveRows(const StoredKeys& stored, const uint32_t* rows, int64_t count) final {
    ForEachInWarps(device(), count,
                   RemoveKeys<Layout>{SearchFor(stored.keys, stored.keys), rows, nullptr});
  }

  absl::StatusOr<std::vector<int64_t>> ProbeLengths(const StoredKeys& stored) final {
    using Histogram = std::array<uint64_t, kProbeLengths>;
    HASHERY_ASSIGN_OR_RETURN(const Buffer<uint64_t> counters,
                             device().template Allocate<uint64_t>(kProbeLengths));
    device().Fill(counters.data(), 0, counters.bytes());
    ForEachInWarps(
        device(), stored.end,
        CountLongProbes<Layout>{SearchFor(stored.keys, stored.keys), stored, counters.data()});
    HASHERY_ASSIGN_OR_RETURN(const Histogram counts,
                             device().Read(reinterpret_cast<const Histogram*>(counters.data())));
    std::vector<int64_t> lengths(counts.begin(), counts.end());
    lengths[0] = stored.size;
    for (int k = 1; k < kProbeLengths; ++k) lengths[0] -= lengths[k];
    while (!lengths.empty() && lengths.back() == 0) lengths.pop_back();
    return lengths;
  }

 protected:
  using Index::Index;

  virtual Layout layout() const = 0;

  Search<Layout> SearchFor(const Keys& keys, const Keys& stored) const {
    return {layout(), keys, stored, options().seed};
  }
  NewEntries EntriesOf(const StoredKeys& stored, const RowSequence& rows) const {
    return {stored, rows, options().seed, options().allow_wide_claim};
  }
};

// The slots of an index that never has more. They stay in the device's pool unless they are shared.
class FixedSlots {
 public:
  FixedSlots(Device& device, Buffer<std::byte> memory)
      : size_(memory.bytes() / int64_t{sizeof(Slot)}), memory_(device, std::move(memory)) {}

  Slot* data() const { return memory_.data<Slot>(); }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * int64_t{sizeof(Slot)}; }
  GrowableBuffer& memory() { return memory_; }
  int64_t held_bytes() const { return memory_.bytes(); }

 private:
  int64_t size_;
  GrowableBuffer memory_;
};

}  // namespace hashery
