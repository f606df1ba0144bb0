#include "engine/embedding/found_keys.h"

#include <algorithm>

#include "engine/core/internal/limits.h"
#include "engine/device/executor.h"

namespace hashery::embedding {
namespace {

// Lays arrays out in one block. With a null block it only measures them.
class BlockLayout {
 public:
  explicit BlockLayout(std::byte* block) : block_(block) {}

  template <typename T>
  T* Take(int64_t count) {
    constexpr int64_t kAlignment = 128;
    const int64_t start = bytes_;
    bytes_ += RoundUp(count * int64_t{sizeof(T)}, kAlignment);
    return block_ == nullptr ? nullptr : reinterpret_cast<T*>(block_ + start);
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* block_;
  int64_t bytes_ = 0;
};

template <typename Split>
absl::Status ExplainBadSplits(Device& device, const Bags& bags) {
  std::vector<Split> splits(bags.bag_count + 1);
  device.Copy(splits.data(), bags.row_splits, std::ssize(splits) * int64_t{sizeof(Split)});
  HASHERY_RETURN_IF_ERROR(device.Wait());
  if (splits.front() != 0) {
    return InvalidArgument("row_splits: starts with ", splits.front(), ", expected 0");
  }
  if (const auto fall = std::is_sorted_until(splits.begin(), splits.end()); fall != splits.end()) {
    return InvalidArgument("row_splits: falls from ", fall[-1], " to ", *fall, " at position ",
                           fall - splits.begin(), ", expected it never to fall");
  }
  return InvalidArgument("row_splits: ends with ", splits.back(), ", expected ", bags.key_count,
                         ", the number of keys");
}

}  // namespace

size_t CountOneLaunch(std::span<const Bags* const> requests) {
  int64_t elements = 0;
  int64_t rows = 0;
  size_t count = 0;
  for (const Bags* bags : requests) {
    elements += std::max(bags->key_count, bags->bag_count);
    rows += bags->table->rows().end();
    if (count == kTablesPerLaunch || (count > 0 && (elements > kMaxElements || rows > INT32_MAX))) {
      break;
    }
    ++count;
  }
  return count;
}

void FoundKeys::Add(const Bags& bags, bool may_insert) {
  parts_.push_back({.bags = &bags, .first_key = key_count_});
  may_insert_.push_back(may_insert);
  key_count_ += bags.key_count;
}

absl::Status FoundKeys::AllocateArrays() {
  const auto lay_out = [this](std::byte* block) {
    BlockLayout layout(block);
    Report* const reports = layout.Take<Report>(std::ssize(parts_));
    for (size_t i = 0; i < parts_.size(); ++i) {
      Part& part = parts_[i];
      const Bags& bags = *part.bags;
      const int64_t key_bytes = bags.table->spec().key.bytes();
      if (may_insert_[i]) part.copy_of_keys = layout.Take<std::byte>(bags.key_count * key_bytes);
      part.keys = {may_insert_[i] ? part.copy_of_keys : bags.keys, static_cast<int>(key_bytes)};
      part.rows = layout.Take<int32_t>(bags.key_count);
      if (block != nullptr) part.report = reports + i;
      if (bags.row_splits == nullptr) continue;
      part.splits = layout.Take<uint32_t>(bags.bag_count + 1);
      if (bags.mode == PoolMode::kMean) part.sizes = layout.Take<float>(bags.bag_count);
    }
    return layout.bytes();
  };
  HASHERY_ASSIGN_OR_RETURN(arrays_, device_.Allocate(lay_out(nullptr)));
  lay_out(arrays_.data());
  return absl::OkStatus();
}

absl::Status FoundKeys::Find(uint32_t* late_refusal) {
  HASHERY_RETURN_IF_ERROR(AllocateArrays());
  if (late_refusal == nullptr) {
    HASHERY_ASSIGN_OR_RETURN(reports_on_host_,
                             device_.Allocate<Report>(std::ssize(parts_), MemoryKind::kPinned));
  }
  device_.Fill(parts_.front().report, 0, std::ssize(parts_) * int64_t{sizeof(Report)});
  FindRows search;
  for (const Part& part : parts_) search.parts.Add(part.ForSearch(), part.bags->key_count);
  ForEach(device_, search.parts.elements(), search);
  QueueSplits(late_refusal);
  return absl::OkStatus();
}

KeysPart FoundKeys::Part::ForSearch() const {
  return {.index = bags->table->index().probe(),
          .stored = bags->table->rows().stored_keys().keys,
          .given = {bags->keys, keys.bytes()},
          .searched = keys,
          .copy = copy_of_keys,
          .rows = rows,
          .has_absent_keys = &report->has_absent_keys,
          .padding_key = bags->padding_key.value_or(PaddingKey()),
          .has_padding_key = bags->padding_key.has_value()};
}

void FoundKeys::QueueSplits(uint32_t* late_refusal) const {
  if (std::ranges::none_of(parts_, &Part::splits)) return;
  Parts<SplitsPart> all;
  for (const Part& part : parts_) {
    const Bags& bags = *part.bags;
    all.Add({.given = bags.row_splits,
             .splits = part.splits,
             .sizes = part.sizes,
             .rows = part.rows,
             .report = part.report,
             .key_count = static_cast<uint32_t>(bags.key_count),
             .bag_count = static_cast<uint32_t>(bags.bag_count),
             .is_int64 = bags.splits_dtype == DType::kInt64,
             .has_padding_key = bags.padding_key.has_value()},
            part.splits == nullptr ? 0 : bags.bag_count + 1);
  }
  ForEach(device_, all.elements(), CopySplits{all});
  ForEach(device_, all.elements(), embedding::CheckSplits{all, late_refusal});
  if (std::ranges::any_of(parts_, &Part::sizes)) ForEach(device_, all.elements(), MeasureBags{all});
}

void FoundKeys::DownloadReports() const {
  device_.Copy(reports_on_host_.data(), parts_.front().report, reports_on_host_.bytes());
}

absl::Status FoundKeys::CheckSplits() const {
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (report(i).has_bad_splits == 0) continue;
    const Bags& bags = *parts_[i].bags;
    return bags.Blame(bags.splits_dtype == DType::kInt64
                          ? ExplainBadSplits<int64_t>(device_, bags)
                          : ExplainBadSplits<int32_t>(device_, bags));
  }
  return absl::OkStatus();
}

}  // namespace hashery::embedding
