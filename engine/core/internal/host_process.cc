#include "engine/core/internal/host_process.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <utility>

#include "engine/core/internal/mutex.h"

namespace hashery {
namespace {

// gRPC does not say when it closes a socket. A socket's inode is never another's, though a file's
// may be.
using Inode = std::pair<dev_t, ino_t>;

Inode InodeOf(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 ? Inode(file.st_dev, file.st_ino) : Inode();
}

struct KeptDescriptors {
  Mutex mutex;
  std::map<int, Inode> inodes ABSL_GUARDED_BY(mutex);
};

// Never destroyed, since a server may outlive main.
KeptDescriptors* kept_descriptors = nullptr;

void LockDescriptors() ABSL_EXCLUSIVE_LOCK_FUNCTION(kept_descriptors->mutex) {
  kept_descriptors->mutex.Lock();
}

void UnlockDescriptors() ABSL_UNLOCK_FUNCTION(kept_descriptors->mutex) {
  kept_descriptors->mutex.Unlock();
}

void CloseDescriptorsInChild() ABSL_UNLOCK_FUNCTION(kept_descriptors->mutex) {
  for (const auto& [descriptor, inode] : kept_descriptors->inodes) {
    if (InodeOf(descriptor) == inode) close(descriptor);
  }
  kept_descriptors->inodes.clear();
  kept_descriptors->mutex.Unlock();
}

KeptDescriptors& Kept() {
  static KeptDescriptors* const kept = [] {
    kept_descriptors = new KeptDescriptors;
    pthread_atfork(LockDescriptors, UnlockDescriptors, CloseDescriptorsInChild);
    return kept_descriptors;
  }();
  return *kept;
}

}  // namespace

SignalsBlocked::SignalsBlocked() {
  sigset_t signals;
  sigfillset(&signals);
  // A crash must still reach a handler that reports it, and a profiler its samples.
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

void KeepFromChildren(int descriptor) {
  KeptDescriptors& kept = Kept();
  const MutexLock lock(kept.mutex);
  kept.inodes[descriptor] = InodeOf(descriptor);
}

void ForgetDescriptor(int descriptor) {
  KeptDescriptors& kept = Kept();
  const MutexLock lock(kept.mutex);
  kept.inodes.erase(descriptor);
}

}  // namespace hashery
