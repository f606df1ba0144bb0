#pragma once

#include <unistd.h>

#include <utility>

namespace hashery {

// Owns a file descriptor. A negative number is none.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() {
    if (is_open()) close(number_);
  }

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  // Whoever takes the number closes it.
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

}  // namespace hashery
