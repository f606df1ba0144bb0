#pragma once

#include <cstdint>
#include <utility>

namespace hashery {

// A device's queues of work. Each runs in order, and beside the others.
enum class Lane : uint8_t {
  kMain,
  // Passes the main lane: a GPU runs its blocks first as others end, so long work is cut into
  // slices of one block each.
  kExpress,
  // For memory and copies only. Any number of threads may use it at once.
  kCopies,
};

// While this lives, what the thread asks of any device goes to this lane, and not to the main one.
class OnLane {
 public:
  explicit OnLane(Lane lane) : before_(std::exchange(Current(), lane)) {}
  OnLane(const OnLane&) = delete;
  OnLane& operator=(const OnLane&) = delete;
  ~OnLane() { Current() = before_; }

  static Lane current() { return Current(); }

 private:
  static Lane& Current() {
    thread_local Lane lane = Lane::kMain;
    return lane;
  }

  const Lane before_;
};

}  // namespace hashery
