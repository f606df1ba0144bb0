#include "client/cpp/transport/process.h"

#include <pthread.h>
#include <unistd.h>

#include <set>

namespace hashery::internal {
namespace {

struct ForkState {
  Mutex mutex;
  std::atomic<uint64_t> generation = 1;
  std::atomic<uint64_t> forks = 0;
  std::set<int*> descriptors ABSL_GUARDED_BY(mutex);
};

// Never destroyed, since clients may be.
ForkState* fork_state = nullptr;

void BeforeFork() ABSL_EXCLUSIVE_LOCK_FUNCTION(fork_state->mutex) {
  fork_state->mutex.Lock();
  ++fork_state->forks;
}

void InParent() ABSL_UNLOCK_FUNCTION(fork_state->mutex) { fork_state->mutex.Unlock(); }

void InChild() ABSL_UNLOCK_FUNCTION(fork_state->mutex) {
  ++fork_state->generation;
  for (int* number : fork_state->descriptors) close(std::exchange(*number, -1));
  fork_state->descriptors.clear();
  fork_state->mutex.Unlock();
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
Mutex& ForkMutex() { return WatchForks().mutex; }

void Descriptor::Reset(int number) {
  if (number_ < 0 && number < 0) return;
  ForkState& state = WatchForks();
  const MutexLock lock(state.mutex);
  if (number_ >= 0) close(number_);
  number_ = number;
  if (number >= 0) {
    state.descriptors.insert(&number_);
  } else {
    state.descriptors.erase(&number_);
  }
}

}  // namespace hashery::internal
