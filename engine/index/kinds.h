#pragma once

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "engine/device/early_count.h"
#include "engine/device/executor.h"
#include "engine/index/by_part.h"
#include "engine/index/claim_steps.h"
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
  void Clear() final {
    EmptySlots();
    has_gaps_ = false;
  }

  void FindAndRead(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows,
                   const WordColumn& column) override {
    ForEachInWarps(device(), count, FindKeys<Layout>{SearchFor(keys, stored.keys), rows, column});
  }

  IndexProbe probe() const final { return {layout(), options().seed}; }

  void Remove(const Keys& keys, int64_t count, const StoredKeys& stored, int64_t* rows) final {
    has_gaps_ = !Layout::kAlwaysHasRoom;
    const Search<Layout> search = SearchFor(keys, stored.keys);
    if (!parts().PaysForWrites(keys, count) ||
        !parts().template Look<by_part::Action::kRemove>(search, count, rows)) {
      ForEachInWarps(device(), count, RemoveKeys<Layout>{search, nullptr, rows});
    }
  }

  void RemoveRows(const StoredKeys& stored, const uint32_t* rows, int64_t count) final {
    has_gaps_ = !Layout::kAlwaysHasRoom;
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

  absl::StatusOr<Claimed> Claim(const Keys& keys, int64_t count, const RowSequence& new_rows,
                                int64_t* rows, bool* inserted, std::byte* stored_keys) override {
    if (count == 0) return Claimed{};
    const int64_t group_count = CeilDiv(count, FlagGroup::kSize);
    HASHERY_ASSIGN_OR_RETURN(const Buffer<FlagGroup> groups,
                             device().template Allocate<FlagGroup>(group_count));
    Buffer<uint32_t> scratch;
    claim::Leftovers leftovers{};
    if constexpr (!Layout::kAlwaysHasRoom) {
      const int64_t cells = 2 * count;
      HASHERY_ASSIGN_OR_RETURN(scratch,
                               device().template Allocate<uint32_t>(count + cells + group_count));
      leftovers = {.cells = {scratch.data() + count, static_cast<uint32_t>(cells)},
                   .flags = scratch.data() + count + cells,
                   .rows = scratch.data()};
      device().Fill(leftovers.cells.turns, 0xff, cells * int64_t{sizeof(uint32_t)});
      device().Fill(leftovers.flags, 0, group_count * int64_t{sizeof(uint32_t)});
    }
    HASHERY_RETURN_IF_ERROR(EnterKeys({layout(), keys, options().seed, options().allow_wide_claim,
                                       has_gaps_, new_rows.first_fresh, rows, inserted, leftovers},
                                      count, groups.data()));

    const EarlyCount total(device());
    Scan(device(), group_count,
         claim::Rank{{Keys(inserted, FlagGroup::kSize), count, groups.data()},
                     leftovers,
                     new_rows,
                     total.for_steps()});
    ForEachInWarps(device(), count,
                   claim::Settle<Layout>{SearchFor(keys, keys), leftovers, new_rows, groups.data(),
                                         rows, stored_keys});
    HASHERY_ASSIGN_OR_RETURN(const uint64_t counts, total.Wait());
    return Claimed{.added = static_cast<int64_t>(counts & 0xffffffff),
                   .leftover_rows = std::move(scratch),
                   .leftover_count = static_cast<int64_t>(counts >> 32)};
  }

 protected:
  using Index::Index;

  virtual Layout layout() const = 0;
  virtual void EmptySlots() = 0;

  // Whether a key may lie beyond a bucket that has an empty slot, since that one's key was erased.
  bool has_gaps() const { return has_gaps_; }
  ByPart<Layout> parts() const { return {device(), layout(), options()}; }

  Search<Layout> SearchFor(const Keys& keys, const Keys& stored) const {
    return {layout(), keys, stored, options().seed};
  }
  NewEntries EntriesOf(const StoredKeys& stored, const RowSequence& rows) const {
    return {stored, rows, options().seed, options().allow_wide_claim};
  }

 private:
  absl::Status EnterKeys(claim::Enter<Layout> enter, int64_t count, FlagGroup* groups) {
    device().Fill(enter.inserted, 1, count);
    // Out of order, each element that is not new costs two more random writes. So the start of the
    // batch goes first, to show whether the rest is worth partitioning.
    bool partition = parts().PaysForWrites(enter.keys, count);
    if (partition) {
      const int64_t sample = CeilDiv(count, 64);
      ForEachInWarps(device(), sample, enter);
      HASHERY_ASSIGN_OR_RETURN(const int64_t won,
                               RankFlags(device(), enter.inserted, sample, groups));
      partition = won >= sample - sample / 512;
      enter.first_position = sample;
      count -= sample;
    }
    if (!partition || !parts().Enter(enter, count)) ForEachInWarps(device(), count, enter);
    return absl::OkStatus();
  }

  bool has_gaps_ = false;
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
