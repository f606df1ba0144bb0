#include "engine/table/counts/frequency.h"

#include <algorithm>
#include <cmath>

#include "engine/device/executor.h"

namespace hashery {
namespace {

using frequency_steps::Cutoff;
using frequency_steps::ListRowsBefore;

// Each eviction sorts the list, and a new list takes a pass over the rows. This evens the two out.
int64_t ListLengthFor(int64_t count, int64_t rows) {
  constexpr int64_t kShortest = 32;
  const auto mean = static_cast<int64_t>(std::sqrt(static_cast<double>(count * rows)));
  return std::max({2 * count, mean / 2, kShortest});
}

}  // namespace

void Frequency::Counter::Add(Frequency& table, const NamedRows& named) {
  table.AddPart(parts_, named);
  table.clock_ +=
      std::min(named.count - named.padding, table.period_ - table.clock_ % table.period_);
}

void Frequency::Counter::Run(Device& device) const {
  ForEach(device, parts_.elements(), frequency_steps::Renew{parts_});
  ForEachInWarps(device, parts_.elements(), frequency_steps::CountUses{parts_});
}

Frequency::Frequency(Device& device, const RowStore& rows, const TableSpec& spec)
    : device_(device),
      rows_(rows),
      period_(kPeriodPerRow * spec.max_rows),
      earlier_uses_(spec.admit_after - 1) {}

frequency_steps::Use* Frequency::uses() const {
  return reinterpret_cast<frequency_steps::Use*>(rows_.array(kLastUseArray));
}

// Times start a period above zero, so that there is always an earlier one.
frequency_steps::Clock Frequency::Now() const {
  const auto period = static_cast<uint64_t>(period_);
  const uint64_t now = period + clock_;
  return {now, period, now - now % period};
}

void Frequency::AddPart(Parts<frequency_steps::Part>& parts, const NamedRows& named) const {
  parts.Add({named.rows, named.count, named.request_ends.data(), std::ssize(named.request_ends),
             uses(), Now()},
            RoundUp(named.count, kThreadsInWarp));
}

bool Frequency::CanMerge(RequestEnds request_ends) const {
  return request_ends.size() < 2 ||
         clock_ % period_ + request_ends[request_ends.size() - 2] < period_;
}

void Frequency::Start(const RowSequence& rows, int64_t count) {
  if (listed_ + count > list_.size()) Forget();
  const bool has_list = list_.size() > 0;
  ForEach(
      device_, count,
      frequency_steps::StartRows{
          rows, {Now().now, earlier_uses_}, uses(), has_list ? list_.data() + listed_ : nullptr});
  if (has_list) listed_ += count;
}

absl::StatusOr<Sorter<uint64_t>> Frequency::LineUp(int64_t count) {
  constexpr int64_t kMostExcess = 4;
  int64_t length = ListLengthFor(count, rows_.end());
  if (listed_ > kMostExcess * length) needless_work_ += listed_;
  if (listed_in_period_ != clock_ / period_ || needless_work_ > rows_.end()) Forget();
  HASHERY_RETURN_IF_ERROR(TidyList());
  // A list of every row is long enough.
  for (; listed_ < count; length *= 2) HASHERY_RETURN_IF_ERROR(ListAbout(length));
  return Sorter<uint64_t>::Create(device_, listed_);
}

void Frequency::Pick(Sorter<uint64_t>& sorter, const NamedRows& spared, int64_t count,
                     uint32_t* list) {
  frequency_steps::Renew renew;
  AddPart(renew.parts, spared);
  ForEach(device_, renew.parts.elements(), renew);
  ForEach(device_, listed_,
          frequency_steps::RankRows{order(), list_.data(), 0, sorter.keys(), sorter.values()});
  // The bits of the spared rows' rank are all set, so they stay last in one bit more.
  sorter.Sort(0, std::min(BitWidth(cutoff_.rank) + 1, 64));
  device_.Copy(list, sorter.values(), count * int64_t{sizeof(uint32_t)});
}

void Frequency::Resume() {
  Forget();
  ForEach(device_, rows_.end(), frequency_steps::AdoptTimes{uses(), Now().now});
}

void Frequency::Forget() {
  list_ = {};
  listed_ = needless_work_ = 0;
}

absl::Status Frequency::TidyList() {
  if (listed_ == 0) return absl::OkStatus();
  HASHERY_ASSIGN_OR_RETURN(Sorter<uint32_t> sorter, Sorter<uint32_t>::Create(device_, listed_));
  device_.Copy(sorter.keys(), list_.data(), listed_ * int64_t{sizeof(uint32_t)});
  sorter.Sort(0, BitWidth(rows_.end()));
  HASHERY_ASSIGN_OR_RETURN(
      listed_, ScanAndCount(device_, listed_,
                            ListRowsBefore{order(), cutoff_, sorter.keys(), list_.data()}));
  return absl::OkStatus();
}

absl::Status Frequency::ListAbout(int64_t count) {
  Forget();
  HASHERY_ASSIGN_OR_RETURN(cutoff_, CutoffAfterAbout(count));
  ListRowsBefore step{order(), cutoff_};
  HASHERY_ASSIGN_OR_RETURN(const int64_t before, ScanAndCount(device_, rows_.end(), step));
  // Half of it is for the new rows that join.
  HASHERY_ASSIGN_OR_RETURN(list_, device_.Allocate<uint32_t>(2 * before));
  step.list = list_.data();
  Scan(device_, rows_.end(), step);
  listed_ = before;
  listed_in_period_ = clock_ / period_;
  return absl::OkStatus();
}

// Judges by a sample of the rows, so long that kSampledBefore of it come before the cutoff.
absl::StatusOr<Cutoff> Frequency::CutoffAfterAbout(int64_t count) const {
  constexpr int64_t kSampledBefore = 32;
  if (count >= rows_.size()) return Cutoff();
  const int64_t stride = CeilDiv(count, kSampledBefore);
  const int64_t sampled = CeilDiv(rows_.end(), stride);
  HASHERY_ASSIGN_OR_RETURN(Sorter<uint64_t> sorter, Sorter<uint64_t>::Create(device_, sampled));
  ForEach(device_, sampled,
          frequency_steps::RankRows{order(), nullptr, stride, sorter.keys(), sorter.values()});
  sorter.Sort(0, 64);
  const int64_t place = count / stride;
  Cutoff cutoff;
  HASHERY_ASSIGN_OR_RETURN(cutoff.rank, device_.Read(sorter.keys() + place));
  if (cutoff.rank == frequency_steps::Order::kNever) return Cutoff();
  HASHERY_ASSIGN_OR_RETURN(cutoff.row, device_.Read(sorter.values() + place));
  return cutoff;
}

}  // namespace hashery
