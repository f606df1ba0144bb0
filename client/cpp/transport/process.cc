#include "client/cpp/transport/process.h"

#include <pthread.h>
#include <unistd.h>

#include <set>

namespace hashery::internal {
namespace {

struct ForkState {
  std::mutex mutex;
  std::atomic<uint64_t> generation = 1;
  std::atomic<uint64_t> forks = 0;
  std::set<int*> descriptors;  // Guarded by mutex.
};

// Never destroyed, since clients may be.
ForkState* fork_state = nullptr;

void BeforeFork() {
  fork_state->mutex.lock();
  ++fork_state->forks;
}

void InParent() { fork_state->mutex.unlock(); }

void InChild() {
  ++fork_state->generation;
  for (int* number : fork_state->descriptors) close(std::exchange(*number, -1));
  fork_state->descriptors.clear();
  fork_state->mutex.unlock();
}

ForkState& WatchForks() {
  static ForkState* const state = [] {
    fork_state = new ForkState;
    pthread_atfork(BeforeFork, InParent, InChild);
    return fork_state;
  }();
  return *state;
}

}  // namespace

uint64_t ProcessGeneration() { return WatchForks().generation; }
uint64_t ForkCount() { return WatchForks().forks; }
std::mutex& ForkMutex() { return WatchForks().mutex; }

void Descriptor::Reset(int number) {
  if (number_ < 0 && number < 0) return;
  ForkState& state = WatchForks();
  const std::scoped_lock lock(state.mutex);
  if (number_ >= 0) close(number_);
  number_ = number;
  if (number >= 0) {
    state.descriptors.insert(&number_);
  } else {
    state.descriptors.erase(&number_);
  }
}

}  // namespace hashery::internal
