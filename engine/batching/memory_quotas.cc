#include "engine/batching/memory_quotas.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {

void MemoryQuotas::Set(const std::vector<MemoryQuota>& quotas) {
  const MutexLock lock(mutex_);
  tallies_.clear();
  for (const MemoryQuota& quota : quotas) tallies_.push_back({quota});
  for (const Account* account : accounts_) account->AddToTallies(account->bytes_);
}

MemoryQuotas::Account::Account(MemoryQuotas& quotas, std::string name)
    : quotas_(quotas), name_(std::move(name)) {
  const MutexLock lock(quotas_.mutex_);
  quotas_.accounts_.insert(this);
}

MemoryQuotas::Account::~Account() {
  const MutexLock lock(quotas_.mutex_);
  AddToTallies(-bytes_);
  quotas_.accounts_.erase(this);
}

absl::Status MemoryQuotas::Account::RaiseTo(int64_t bytes) {
  if (const int64_t limit = quotas_.session_limit_; limit > 0 && bytes > limit) {
    return ResourceExhausted("the session would grow to at least ", FormatByteSize(bytes),
                             ", past the server's --session-memory-limit of ",
                             FormatByteSize(limit));
  }
  const MutexLock lock(quotas_.mutex_);
  for (const Tally& tally : quotas_.tallies_) {
    if (tally.quota.sessions.Matches(name_))
      HASHERY_RETURN_IF_ERROR(tally.CheckFits(bytes - bytes_));
  }
  if (bytes > bytes_) AddToTallies(bytes - bytes_.exchange(bytes));
  return absl::OkStatus();
}

void MemoryQuotas::Account::Settle(int64_t bytes) {
  if (bytes == bytes_) return;
  const MutexLock lock(quotas_.mutex_);
  AddToTallies(bytes - bytes_.exchange(bytes));
}

absl::Status MemoryQuotas::Account::TryRename(const std::string& name, const Account* replaced) {
  const MutexLock lock(quotas_.mutex_);
  for (const Tally& tally : quotas_.tallies_) {
    if (tally.quota.sessions.Matches(name_) || !tally.quota.sessions.Matches(name)) continue;
    HASHERY_RETURN_IF_ERROR(
        tally.CheckFits(bytes_ - (replaced != nullptr ? replaced->BytesUnder(tally) : 0)));
  }
  CountAs(name);
  return absl::OkStatus();
}

void MemoryQuotas::Account::Rename(const std::string& name) {
  const MutexLock lock(quotas_.mutex_);
  CountAs(name);
}

void MemoryQuotas::Account::CountAs(const std::string& name) {
  AddToTallies(-bytes_);
  name_ = name;
  AddToTallies(bytes_);
}

void MemoryQuotas::Account::AddToTallies(int64_t bytes) const {
  for (Tally& tally : quotas_.tallies_) {
    if (tally.quota.sessions.Matches(name_)) tally.bytes += bytes;
  }
}

absl::Status MemoryQuotas::Tally::CheckFits(int64_t more) const {
  if (bytes + more <= quota.bytes) return absl::OkStatus();
  return ResourceExhausted("the sessions that match ", Quoted(quota.sessions.text),
                           " would hold at least ", FormatByteSize(bytes + more),
                           ", past their memory quota of ", FormatByteSize(quota.bytes));
}

}  // namespace hashery
