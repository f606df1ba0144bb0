#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/core/internal/limits.h"
#include "engine/device/executor.h"
#include "engine/index/index.h"
#include "engine/index/part_steps.h"

namespace hashery {

// Takes a batch through an index a part at a time. Enter and Look return false, having done
// nothing, if there is no memory for the partitions.
template <typename Layout>
class ByPart {
 public:
  ByPart(Device& device, const Layout& layout, const IndexOptions& options)
      : device_(device), layout_(layout), options_(options) {}

  // With fewer keys a GPU works on several parts at once, which only writes gain enough to afford.
  bool PaysForReads(const Keys& keys, int64_t count) const {
    return Pays(keys, count, std::max(slots() / 8 * 3, int64_t{3} << 24));
  }
  bool PaysForWrites(const Keys& keys, int64_t count) const {
    return Pays(keys, count, std::max(slots() / 4, int64_t{1} << 23));
  }

  bool Enter(const claim::Enter<Layout>& enter, int64_t count) const {
    const absl::StatusOr<Partitions> partitions = NewPartitions(count, Links::kOrigins);
    if (!partitions.ok()) return false;
    const PartitionView& view = partitions->view();
    Partition(device_, view, by_part::HashKeys{enter.keys, enter.seed, enter.first_position});
    ForEachByPart(device_, view, by_part::Enter<Layout>{enter, view});
    return true;
  }

  // Does the work of FindKeys or of RemoveKeys.
  template <by_part::Action kAction>
  bool Look(const Search<Layout>& search, int64_t count, int64_t* rows,
            const WordColumn& column = {}) const {
    static_assert(kMaxRows <= INT32_MAX);
    const absl::StatusOr<Partitions> partitions = NewPartitions(count, Links::kPlaces);
    const absl::StatusOr<Buffer<int32_t>> found = device_.Allocate<int32_t>(count);
    if (!partitions.ok() || !found.ok()) return false;
    const PartitionView& view = partitions->view();
    Partition(device_, view, by_part::HashKeys{search.keys, search.seed, 0});
    ForEachByPart(device_, view, by_part::Look<Layout, kAction>{search, view.keys, found->data()});
    ForEach(device_, by_part::ReportRows::Elements(count),
            by_part::ReportRows{view, found->data(), rows, column});
    return true;
  }

 private:
  using Links = PartitionView::Links;

  int64_t slots() const { return static_cast<int64_t>(layout_.first_buckets()) * Layout::kSlots; }
  int64_t bytes() const { return slots() * int64_t{sizeof(Slot)}; }

  // It reads the whole index once, which pays from `fewest` keys on.
  bool Pays(const Keys& keys, int64_t count, int64_t fewest) const {
    // The cache serves a good share of a smaller index as it is.
    constexpr int64_t kSmallestIndex = int64_t{256} << 20;
    if (keys.bytes() > int{sizeof(uint64_t)}) return false;
    if (options_.shortest_partitioned_batch > 0)
      return count >= options_.shortest_partitioned_batch;
    return !device_.is_cpu() && count >= fewest && bytes() >= kSmallestIndex &&
           bytes() <= Partitions::kLargestArray;
  }

  absl::StatusOr<Partitions> NewPartitions(int64_t count, Links kept) const {
    return Partitions::Create(device_, count, kept, layout_.slots, bytes());
  }

  Device& device_;
  const Layout layout_;
  const IndexOptions& options_;
};

}  // namespace hashery
