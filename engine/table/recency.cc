#include "engine/table/recency.h"

#include <algorithm>
#include <utility>

#include "engine/device/executor.h"
#include "engine/device/sorter.h"
#include "engine/table/row_steps.h"
#include "engine/table/transfer_steps.h"

namespace hashery {
namespace {

using table_steps::ListOldRows;

constexpr int64_t kListedShare = 16;
constexpr int64_t kShortestList = 64;

}  // namespace

void Recency::Stamp(const NamedRows& named) {
  const int64_t earlier_requests = std::ssize(named.request_ends);
  ForEach(device_, named.count,
          table_steps::StampRows{named.rows, named.request_ends.data(), earlier_requests, now_ + 1,
                                 rows_.last_use()});
  now_ += earlier_requests + 1;
}

absl::Status Recency::LineUp(int64_t count) {
  const ListOldRows still_old{{rows_.stored_keys(), rows_.last_use(), newest_listed_},
                              oldest_.data() + next_};
  const int64_t left = listed_ - next_;
  for (window_ = 0; window_ < left;) {
    window_ = std::min(left, std::max(2 * count, 4 * window_));
    HASHERY_ASSIGN_OR_RETURN(const int64_t ready, ScanAndCount(device_, window_, still_old));
    if (ready >= count) return absl::OkStatus();
  }
  // Listing passes over erased rows too, so the more there are, the longer the list should last.
  HASHERY_RETURN_IF_ERROR(ListOldest(
      std::min(rows_.size(), std::max({2 * count, rows_.end() / kListedShare, kShortestList}))));
  window_ = count;
  return absl::OkStatus();
}

absl::Status Recency::Pick(int64_t count, uint32_t* list) {
  uint32_t* used = oldest_.data() + listed_;
  Scan(device_, window_,
       ListOldRows{{rows_.stored_keys(), rows_.last_use(), newest_listed_},
                   oldest_.data() + next_,
                   static_cast<uint64_t>(count),
                   list,
                   used});
  HASHERY_ASSIGN_OR_RETURN(const uint32_t entries, device_.Read(used));
  next_ += entries;
  return absl::OkStatus();
}

absl::Status Recency::Resume() {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint64_t> newest, device_.Allocate<uint64_t>(1));
  device_.Fill(newest.data(), 0, newest.bytes());
  ForEach(device_, rows_.end(), table_steps::AdoptStamps{rows_.last_use(), newest.data()});
  HASHERY_ASSIGN_OR_RETURN(now_, device_.Read(newest.data()));
  return absl::OkStatus();
}

void Recency::Forget() {
  oldest_ = {};
  listed_ = next_ = 0;
}

absl::StatusOr<int64_t> Recency::CountRowsUpTo(uint64_t stamp) const {
  return ScanAndCount(device_, rows_.end(),
                      ListOldRows{{rows_.stored_keys(), rows_.last_use(), stamp}});
}

absl::Status Recency::ListOldest(int64_t count) {
  Forget();
  HASHERY_ASSIGN_OR_RETURN(Sorter<uint64_t> sorter, Sorter<uint64_t>::Create(device_, count));
  HASHERY_ASSIGN_OR_RETURN(oldest_, device_.Allocate<uint32_t>(count + 1));

  // Bisects for the stamp at which `count` rows are reached. `older` rows are at or below
  // `too_old`.
  const bool all = count == rows_.size();
  uint64_t too_old = all ? now_ : 0;
  int64_t older = all ? count : 0;
  for (newest_listed_ = now_; newest_listed_ - too_old > 1;) {
    const uint64_t middle = too_old + (newest_listed_ - too_old) / 2;
    HASHERY_ASSIGN_OR_RETURN(const int64_t rows, CountRowsUpTo(middle));
    if (rows >= count) {
      newest_listed_ = middle;
    } else {
      too_old = middle;
      older = rows;
    }
  }
  Scan(device_, rows_.end(),
       table_steps::ListOldestRows{{rows_.stored_keys(), rows_.last_use(), too_old + 1},
                                   static_cast<uint64_t>(older),
                                   static_cast<uint64_t>(count),
                                   sorter.keys(),
                                   sorter.values()});
  sorter.Sort(0, BitWidth(newest_listed_));
  device_.Copy(oldest_.data(), sorter.values(), count * int64_t{sizeof(uint32_t)});
  listed_ = count;
  return absl::OkStatus();
}

}  // namespace hashery
