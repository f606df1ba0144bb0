#include "engine/runtime/memory_quotas.h"

#include <algorithm>
#include <utility>

#include "engine/core/byte_size.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery {

void MemoryQuotas::Set(std::vector<MemoryQuota> quotas) {
  const std::lock_guard lock(mutex_);
  quotas_ = std::move(quotas);
}

MemoryQuotas::Account::Account(MemoryQuotas& quotas, std::string name)
    : quotas_(quotas), name_(std::move(name)) {
  const std::lock_guard lock(quotas_.mutex_);
  quotas_.accounts_.insert(this);
}

MemoryQuotas::Account::~Account() {
  const std::lock_guard lock(quotas_.mutex_);
  quotas_.accounts_.erase(this);
}

absl::Status MemoryQuotas::Account::RaiseTo(int64_t bytes) {
  if (const int64_t limit = quotas_.session_limit_; limit > 0 && bytes > limit) {
    return ResourceExhausted("the session would grow to at least ", FormatByteSize(bytes),
                             ", past the server's --session-memory-limit of ",
                             FormatByteSize(limit));
  }
  const std::lock_guard lock(quotas_.mutex_);
  for (const MemoryQuota& quota : quotas_.quotas_)
    HASHERY_RETURN_IF_ERROR(Check(quota, name_, bytes, nullptr));
  bytes_ = std::max(bytes_.load(), bytes);
  return absl::OkStatus();
}

absl::Status MemoryQuotas::Account::TryRename(const std::string& name, const Account* replaced) {
  const std::lock_guard lock(quotas_.mutex_);
  for (const MemoryQuota& quota : quotas_.quotas_) {
    if (!quota.sessions.Matches(name_))
      HASHERY_RETURN_IF_ERROR(Check(quota, name, bytes_, replaced));
  }
  name_ = name;
  return absl::OkStatus();
}

void MemoryQuotas::Account::Rename(const std::string& name) {
  const std::lock_guard lock(quotas_.mutex_);
  name_ = name;
}

absl::Status MemoryQuotas::Account::Check(const MemoryQuota& quota, const std::string& name,
                                          int64_t bytes, const Account* replaced) const {
  if (!quota.sessions.Matches(name)) return absl::OkStatus();
  for (const Account* other : quotas_.accounts_) {
    if (other != this && other != replaced && quota.sessions.Matches(other->name_))
      bytes += other->bytes_;
  }
  if (bytes <= quota.bytes) return absl::OkStatus();
  return ResourceExhausted("the sessions that match ", Quoted(quota.sessions.text),
                           " would hold at least ", FormatByteSize(bytes),
                           ", past their memory quota of ", FormatByteSize(quota.bytes));
}

}  // namespace hashery
