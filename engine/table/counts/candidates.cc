#include "engine/table/counts/candidates.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/limits.h"
#include "engine/device/executor.h"

namespace hashery {
namespace {

constexpr int64_t kCountBytes = sizeof(uint32_t);
constexpr int64_t kSlotsPerEntry = 2;
constexpr int64_t kSlotBytesPerEntry = kSlotsPerEntry * sizeof(uint32_t);

// A list has one entry to spare for so many. Filling those is what pays for its next rebuild.
constexpr int64_t kUsualSpareShare = 2;
// A load must not take much more memory than the table had, which may have been none to spare.
constexpr int64_t kSpareShareOfLoad = 8;
constexpr int64_t kSpareShareWhenFull = 32;

int64_t CapacityFor(int64_t entries, int64_t spare_share = kUsualSpareShare) {
  constexpr int64_t kSmallest = 64;
  return std::max(entries + entries / spare_share, kSmallest);
}

}  // namespace

Candidates::Candidates(Device& device, const TableSpec& spec, uint64_t seed)
    : device_(device),
      key_bytes_(static_cast<int>(spec.key.bytes())),
      limit_(spec.max_candidates > 0 ? spec.max_candidates : kDefaultMaxCandidates),
      seed_(seed),
      keys_(device),
      counts_(device),
      slots_(device) {}

candidate_steps::View Candidates::view() const {
  return {Keys(keys_.data(), key_bytes_), counts_.data<uint32_t>(), slots_.data<uint32_t>(),
          static_cast<uint32_t>(kSlotsPerEntry * capacity_), seed_};
}

int64_t Candidates::AddedBytes(const Change& change) const {
  if (end_ + change.length <= capacity_) return 0;
  return BytesAfterReserving(CapacityFor(size_ + std::min(change.length, limit_))) - bytes();
}

absl::Status Candidates::Reserve(int64_t length) { return MakeRoom(length, kUsualSpareShare); }

void Candidates::Apply(const Change& change) {
  if (change.length == 0) return;
  const int64_t first = end_;
  ForEach(device_, change.length,
          candidate_steps::Append{view(), static_cast<uint32_t>(first), keys_.data(), change.keys,
                                  change.positions, change.counts});
  end_ += change.length;
  const int64_t counted = std::max<int64_t>(size_ + change.gained - change.lost, 0);
  // Forgetting takes a pass over the list, so it makes room for many requests.
  size_ = counted > limit_ ? limit_ - limit_ / 4 : counted;
  if (const std::shared_ptr<Download> download = std::exchange(download_, {}).lock()) {
    download->change = {.forgotten = counted - size_, .remaining = size_};
    DownloadEntries(first, *download);
  }
  ForgetOldest(counted - size_);
}

absl::Status Candidates::Load(const CandidateChange& change) {
  if (change.remaining == 0) {
    Clear();
    return absl::OkStatus();
  }
  HASHERY_RETURN_IF_ERROR(MakeRoom(change.length(), kSpareShareOfLoad));
  device_.Copy(keys_.data() + end_ * key_bytes_, change.keys.data(), std::ssize(change.keys));
  device_.Copy(counts_.data<uint32_t>() + end_, change.counts.data(), std::ssize(change.counts));
  IndexEntries(change.length());
  size_ = std::min({change.remaining, limit_, end_});
  ForgetOldest(change.forgotten);
  return absl::OkStatus();
}

void Candidates::Shrink() {
  if (capacity_ > CapacityFor(size_)) Rebuild(CapacityFor(size_)).IgnoreError();
}

void Candidates::Clear() {
  TrimTo(0);
  end_ = size_ = 0;
}

absl::StatusOr<std::shared_ptr<Candidates::Download>> Candidates::DownloadAll() const {
  auto download = std::make_shared<Download>();
  const int64_t bytes_of_keys = RoundUp(size_ * key_bytes_, kCountBytes);
  HASHERY_ASSIGN_OR_RETURN(
      download->memory, device_.Allocate(bytes_of_keys + size_ * kCountBytes, MemoryKind::kPinned));
  std::byte* const keys = download->memory.data();
  std::byte* const counts = keys + bytes_of_keys;
  HASHERY_ASSIGN_OR_RETURN(const int64_t length, CopyCurrent(0, end_, size_, keys, counts));
  download->change = {.keys = {keys, keys + length * key_bytes_},
                      .counts = {counts, counts + length * kCountBytes},
                      .remaining = length};
  return download;
}

int64_t Candidates::BytesAfterReserving(int64_t capacity) const {
  return keys_.BytesAfterReserving(capacity * key_bytes_) +
         counts_.BytesAfterReserving(capacity * kCountBytes) +
         slots_.BytesAfterReserving(capacity * kSlotBytesPerEntry);
}

absl::Status Candidates::ReserveArrays(int64_t capacity) {
  HASHERY_RETURN_IF_ERROR(keys_.Reserve(capacity * key_bytes_));
  HASHERY_RETURN_IF_ERROR(counts_.Reserve(capacity * kCountBytes));
  return slots_.Reserve(capacity * kSlotBytesPerEntry);
}

void Candidates::TrimTo(int64_t capacity) {
  capacity_ = capacity;
  keys_.Trim(capacity * key_bytes_);
  counts_.Trim(capacity * kCountBytes);
  slots_.Trim(capacity * kSlotBytesPerEntry);
}

absl::Status Candidates::MakeRoom(int64_t length, int64_t spare_share) {
  if (end_ + length <= capacity_) return absl::OkStatus();
  const auto rebuild = [&](int64_t share) {
    return Rebuild(std::max(capacity_, CapacityFor(size_ + length, share)));
  };
  const absl::Status status = rebuild(spare_share);
  return absl::IsResourceExhausted(status) ? rebuild(kSpareShareWhenFull) : status;
}

absl::Status Candidates::Rebuild(int64_t capacity) {
  if (absl::Status status = ReserveArrays(capacity); !status.ok()) {
    TrimTo(capacity_);
    return status;
  }
  HASHERY_RETURN_IF_ERROR(Compact());
  TrimTo(capacity);
  device_.Fill(slots_.data(), 0xff, capacity * kSlotBytesPerEntry);
  IndexEntries(std::exchange(end_, 0));
  return absl::OkStatus();
}

// The entries move towards the front in a few pieces, each by way of the slots' memory.
absl::Status Candidates::Compact() {
  const int64_t piece = (slots_.bytes() - kCountBytes) / (key_bytes_ + kCountBytes);
  std::byte* const keys = slots_.data();
  std::byte* const counts = keys + RoundUp(piece * key_bytes_, kCountBytes);
  int64_t kept = 0;
  for (int64_t first = 0; first < end_ && kept < size_; first += piece) {
    HASHERY_ASSIGN_OR_RETURN(const int64_t length, CopyCurrent(first, std::min(piece, end_ - first),
                                                               size_ - kept, keys, counts));
    device_.Copy(keys_.data() + kept * key_bytes_, keys, length * key_bytes_);
    device_.Copy(counts_.data<uint32_t>() + kept, counts, length * kCountBytes);
    kept += length;
  }
  end_ = kept;
  return absl::OkStatus();
}

// There are more than `most` only after a file has given a wrong size.
absl::StatusOr<int64_t> Candidates::CopyCurrent(int64_t first, int64_t count, int64_t most,
                                                std::byte* keys, std::byte* counts) const {
  const candidate_steps::CopyCurrent copy{view(), first, static_cast<uint64_t>(most), keys,
                                          reinterpret_cast<uint32_t*>(counts)};
  HASHERY_ASSIGN_OR_RETURN(const int64_t current, ScanAndCount(device_, count, copy));
  return std::min(current, most);
}

void Candidates::IndexEntries(int64_t count) {
  ForEach(device_, count, candidate_steps::Append{view(), static_cast<uint32_t>(end_)});
  end_ += count;
}

void Candidates::ForgetOldest(int64_t count) {
  if (count == 0) return;
  Scan(device_, end_,
       candidate_steps::ForgetOldest{counts_.data<uint32_t>(), static_cast<uint64_t>(count)});
  // Only a request far above the limit makes the list so long.
  if (capacity_ > CapacityFor(2 * limit_)) Shrink();
}

void Candidates::DownloadEntries(int64_t first, Download& to) const {
  const int64_t length = end_ - first;
  std::byte* const counts = to.memory.data();
  std::byte* const keys = counts + length * kCountBytes;
  device_.Copy(counts, counts_.data<uint32_t>() + first, length * kCountBytes);
  device_.Copy(keys, keys_.data() + first * key_bytes_, length * key_bytes_);
  to.change.counts = {counts, keys};
  to.change.keys = {keys, keys + length * key_bytes_};
}

}  // namespace hashery
