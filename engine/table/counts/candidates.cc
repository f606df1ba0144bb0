#include "engine/table/counts/candidates.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/device/executor.h"

namespace hashery {
namespace {

constexpr int64_t kCountBytes = sizeof(uint32_t);
constexpr int64_t kSlotsPerEntry = 2;

// The spare half is what pays for a rebuild.
int64_t ListCapacityFor(int64_t entries) {
  constexpr int64_t kSmallest = 64;
  return std::max(entries + entries / 2, kSmallest);
}

}  // namespace

Candidates::Candidates(Device& device, const TableSpec& spec, uint64_t seed)
    : device_(device),
      key_bytes_(static_cast<int>(spec.key.bytes())),
      limit_(spec.max_candidates > 0 ? spec.max_candidates : kDefaultMaxCandidates),
      seed_(seed) {}

candidate_steps::View Candidates::view() const {
  return {Keys(list_.keys.data(), key_bytes_), list_.counts.data(), list_.slots.data(),
          static_cast<uint32_t>(list_.slots.size()), seed_};
}

int64_t Candidates::AddedBytes(const Change& change) const {
  if (list_.end + change.length <= list_.capacity()) return 0;
  const int64_t capacity = ListCapacityFor(size_ + std::min(change.length, limit_));
  return std::max<int64_t>(capacity * (key_bytes_ + (1 + kSlotsPerEntry) * kCountBytes) - bytes(),
                           0);
}

absl::Status Candidates::Reserve(int64_t length) {
  if (list_.end + length <= list_.capacity()) return absl::OkStatus();
  return Rebuild(ListCapacityFor(size_ + length));
}

void Candidates::Apply(const Change& change) {
  if (change.length == 0) return;
  const int64_t first = list_.end;
  ForEach(device_, change.length,
          candidate_steps::Append{view(), static_cast<uint32_t>(first), list_.keys.data(),
                                  change.keys, change.positions, change.counts});
  list_.end += change.length;
  const int64_t counted = std::max<int64_t>(size_ + change.gained - change.lost, 0);
  // Forgetting takes a pass over the list, so it makes room for many requests.
  size_ = counted > limit_ ? limit_ - limit_ / 4 : counted;
  if (const std::shared_ptr<Download> download = std::exchange(download_, {}).lock()) {
    download->change = {.forgotten = counted - size_, .remaining = size_};
    DownloadEntries(list_, first, *download);
  }
  ForgetOldest(counted - size_);
}

absl::Status Candidates::Load(const CandidateChange& change) {
  if (change.remaining == 0) {
    Clear();
    return absl::OkStatus();
  }
  HASHERY_RETURN_IF_ERROR(Reserve(change.length()));
  device_.Copy(list_.keys.data() + list_.end * key_bytes_, change.keys.data(),
               std::ssize(change.keys));
  device_.Copy(list_.counts.data() + list_.end, change.counts.data(), std::ssize(change.counts));
  IndexEntries(change.length());
  size_ = std::min(change.remaining, limit_);
  ForgetOldest(change.forgotten);
  return absl::OkStatus();
}

void Candidates::Shrink() {
  if (list_.capacity() > ListCapacityFor(size_)) Rebuild(ListCapacityFor(size_)).IgnoreError();
}

void Candidates::Clear() {
  list_ = {};
  size_ = 0;
}

absl::StatusOr<std::shared_ptr<Candidates::Download>> Candidates::DownloadAll() const {
  HASHERY_ASSIGN_OR_RETURN(const List current, ListCurrent(size_));
  auto download = std::make_shared<Download>();
  HASHERY_ASSIGN_OR_RETURN(
      download->memory,
      device_.Allocate(current.end * (key_bytes_ + kCountBytes), MemoryKind::kPinned));
  download->change.remaining = current.end;
  DownloadEntries(current, 0, *download);
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  return download;
}

absl::StatusOr<Candidates::List> Candidates::ListCurrent(int64_t capacity) const {
  List list;
  HASHERY_ASSIGN_OR_RETURN(list.keys, device_.Allocate(capacity * key_bytes_));
  HASHERY_ASSIGN_OR_RETURN(list.counts, device_.Allocate<uint32_t>(capacity));
  // The two numbers differ only after a file has given a wrong size.
  const candidate_steps::CopyCurrent copy{view(), static_cast<uint64_t>(size_), list.keys.data(),
                                          list.counts.data()};
  HASHERY_ASSIGN_OR_RETURN(const int64_t current, ScanAndCount(device_, list_.end, copy));
  list.end = std::min(current, size_);
  return list;
}

absl::Status Candidates::Rebuild(int64_t capacity) {
  HASHERY_ASSIGN_OR_RETURN(List list, ListCurrent(capacity));
  HASHERY_ASSIGN_OR_RETURN(list.slots, device_.Allocate<uint32_t>(kSlotsPerEntry * capacity));
  device_.Fill(list.slots.data(), 0xff, list.slots.bytes());
  list_ = std::move(list);
  IndexEntries(std::exchange(list_.end, 0));
  return absl::OkStatus();
}

void Candidates::IndexEntries(int64_t count) {
  ForEach(device_, count, candidate_steps::Append{view(), static_cast<uint32_t>(list_.end)});
  list_.end += count;
}

void Candidates::ForgetOldest(int64_t count) {
  if (count == 0) return;
  Scan(device_, list_.end, candidate_steps::ForgetOldest{view(), static_cast<uint64_t>(count)});
  // Only a request far above the limit makes the list so long.
  if (list_.capacity() > ListCapacityFor(2 * limit_)) Shrink();
}

void Candidates::DownloadEntries(const List& list, int64_t first, Download& to) const {
  const int64_t length = list.end - first;
  std::byte* const counts = to.memory.data();
  std::byte* const keys = counts + length * kCountBytes;
  device_.Copy(counts, list.counts.data() + first, length * kCountBytes);
  device_.Copy(keys, list.keys.data() + first * key_bytes_, length * key_bytes_);
  to.change.counts = {counts, keys};
  to.change.keys = {keys, keys + length * key_bytes_};
}

}  // namespace hashery
