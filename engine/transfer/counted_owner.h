#pragma once

#include <memory>
#include <utility>

namespace hashery {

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
