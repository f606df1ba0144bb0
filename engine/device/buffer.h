#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace hashery {

class Device;

enum class MemoryKind : uint8_t {
  kDevice,   // What steps read and write.
  kStaging,  // Host memory that the device copies to and from at full speed.
};

// Gives a buffer's memory back to its device.
struct BufferDeleter {
  Device* device = nullptr;
  MemoryKind kind = MemoryKind::kDevice;
  int64_t bytes = 0;

  void operator()(void* data) const;
};

// An owned, uninitialised array, aligned to 256 bytes. Device memory may be dropped while steps
// that use it are still queued; staging memory may not.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(void* data, BufferDeleter deleter) : data_(static_cast<T*>(data), deleter) {}

  T* data() const { return data_.get(); }
  int64_t bytes() const { return data_ ? data_.get_deleter().bytes : 0; }
  int64_t size() const { return bytes() / static_cast<int64_t>(sizeof(T)); }

 private:
  std::unique_ptr<T, BufferDeleter> data_;
};

}  // namespace hashery
