#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace hashery {

// A limited amount of something, such as bytes or streams. Any thread may take and give back.
class Allowance {
  struct GiveBack {
    int64_t amount;
    void operator()(Allowance* allowance) const { allowance->used_ -= amount; }
  };

 public:
  // Gives its amount back when it goes, which must be before the allowance does.
  using Share = std::unique_ptr<Allowance, GiveBack>;

  explicit Allowance(int64_t limit) : limit_(limit) {}

  // Null if that much is not left.
  Share Take(int64_t amount) { return TakeWithin(amount, limit_); }
  // The same, but one taker alone may have any amount.
  Share TakeOrHaveAlone(int64_t amount) { return TakeWithin(amount, std::max(limit_, amount)); }
  // For what exists already, and so cannot be refused.
  Share Overdraw(int64_t amount) { return TakeWithin(amount, INT64_MAX); }
  // As Take, but under another limit.
  Share TakeWithin(int64_t amount, int64_t limit) {
    int64_t used = used_;
    do {
      if (amount > limit - used) return nullptr;
    } while (!used_.compare_exchange_weak(used, used + amount));
    return {this, GiveBack{amount}};
  }

  int64_t used() const { return used_; }
  int64_t limit() const { return limit_; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

// Keeps memory alive, with the shares of allowances that count it. The shares go last, so that
// there is never more memory than is counted.
template <typename Held, typename Shares>
std::shared_ptr<const void> CountedOwner(Held memory, Shares shares) {
  struct Both {
    Shares shares;
    Held memory;
  };
  return std::make_shared<Both>(Both{std::move(shares), std::move(memory)});
}

}  // namespace hashery
