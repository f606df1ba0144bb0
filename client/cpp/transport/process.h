#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

#include "engine/core/internal/mutex.h"

// What lets a client go on in a forked child without touching anything of its parent's.

namespace hashery::internal {

// Higher in a forked child than in its parent.
uint64_t ProcessGeneration();
// How often this process has forked.
uint64_t ForkCount();
// No thread forks while this is held, so a child finds what it guards in one piece.
Mutex& ForkMutex();

// A value that each process makes for itself. A child leaves its parent's alone, even undestroyed,
// since a thread that it did not inherit may have been using it. Thread-safe.
template <typename T>
class PerProcess {
 public:
  using Make = std::function<std::unique_ptr<T>()>;

  // `make` runs under ForkMutex.
  explicit PerProcess(Make make = [] { return std::make_unique<T>(); }) : make_(std::move(make)) {}
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (generation_ == ProcessGeneration()) delete value_;
  }

  T& operator*() const {
    const uint64_t generation = ProcessGeneration();
    if (generation_ != generation) {
      const MutexLock lock(ForkMutex());
      if (generation_ != generation) value_ = make_().release();
      generation_ = generation;
    }
    return *value_;
  }
  T* operator->() const { return &**this; }

 private:
  const Make make_;
  mutable T* value_ = nullptr;
  mutable std::atomic<uint64_t> generation_ = 0;
};

// Owns something that only the process that made it may use or destroy.
template <typename T>
class NotInherited {
 public:
  explicit NotInherited(std::unique_ptr<T> value) : value_(std::move(value)) {}
  NotInherited(const NotInherited&) = delete;
  NotInherited& operator=(const NotInherited&) = delete;
  ~NotInherited() {
    if (is_inherited()) std::ignore = value_.release();
  }

  bool is_inherited() const { return generation_ != ProcessGeneration(); }
  void reset(std::unique_ptr<T> value) { value_ = std::move(value); }
  T* get() const { return value_.get(); }
  T* operator->() const { return get(); }

 private:
  std::unique_ptr<T> value_;
  const uint64_t generation_ = ProcessGeneration();
};

// Owns a file descriptor. A forked child closes its copy at once, so that it cannot keep a socket
// or a buffer of its parent's alive.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { Reset(-1); }

  int get() const { return number_; }
  void Reset(int number);

 private:
  int number_ = -1;
};

}  // namespace hashery::internal
