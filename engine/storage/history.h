#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/core/internal/identity.h"

namespace hashery {

// Names a session's contents. Each load of a session begins an epoch with a random number, so the
// writes after a load are never taken for writes that the load did not bring back.
struct SessionVersion {
  uint64_t epoch = 0;
  int64_t number = 0;
};

// The versions that led to a session's present contents: the last of each epoch, oldest first.
class History {
 public:
  static constexpr size_t kMostEpochs = 1024;

  explicit History(const SessionVersion& first = {}) : epochs_{first} {}

  const std::vector<SessionVersion>& epochs() const { return epochs_; }
  const SessionVersion& latest() const { return epochs_.back(); }

  void Advance(const SessionVersion& version) {
    if (version.epoch == latest().epoch) epochs_.pop_back();
    if (epochs_.size() == kMostEpochs) epochs_.erase(epochs_.begin());
    epochs_.push_back(version);
  }

  bool Contains(const SessionVersion& version) const {
    return std::ranges::any_of(epochs_, [&](const SessionVersion& last) {
      return last.epoch == version.epoch && last.number >= version.number;
    });
  }

 private:
  std::vector<SessionVersion> epochs_;
};

}  // namespace hashery
