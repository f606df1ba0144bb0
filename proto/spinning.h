#pragma once

#include <chrono>

#include "engine/core/internal/cores.h"
#include "proto/same_host_terms.h"

// Most messages come sooner than a sleeping thread would wake, so each end polls for one first.

namespace hashery {

// How many threads of one end may do so at once. The other end and the work need cores too.
inline int MostSpinners() {
  constexpr int kCoresForEachSpinner = 4;
  return UsableCores() / kCoresForEachSpinner;
}

// Returns whether `has_come` came to hold within the spin time.
template <typename Poll>
bool SpinUntil(const Poll& has_come) {
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  while (!has_come()) {
    if (std::chrono::steady_clock::now() >= end) return false;
  }
  return true;
}

}  // namespace hashery
