#pragma once

// A guest is a thread of the program that holds the device, such as a trainer's. It has CUDA state
// of its own, which must be left as it was, and a stream on which its calls are ordered.
//
//   const ThreadLoan loan(device);
//   HASHERY_ASSIGN_OR_RETURN(const Stream stream, device.CheckStream(handle));
//   const OnStream on_stream(device, stream);
//   ForEach(device, count, step);                      // Runs on the guest's stream.
//   std::shared_ptr<Fence> fence = device.NewFence();  // In place of a Wait.

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace hashery {

class Device;

// A guest's CUDA stream.
struct Stream {
  void* handle = nullptr;
  // A handle may name another stream later, or on another thread. This never does.
  uint64_t id = 0;
};

// A point in a guest's stream. It may outlive the stream, but not the device. Any thread may call.
class Fence {
 public:
  explicit Fence(uint64_t stream_id) : stream_id_(stream_id) {}
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  virtual ~Fence() = default;

  uint64_t stream_id() const { return stream_id_; }
  // Whether the work before it is done.
  virtual bool is_passed() = 0;
  virtual void Wait() = 0;

 private:
  const uint64_t stream_id_;
};

// While this lives, what the thread asks of the device goes to a guest's stream, on any lane. So
// Wait waits for the guest's earlier work too, and device memory is freed in that stream's order.
class OnStream {
 public:
  OnStream(Device& device, Stream stream, uint32_t* late_refusal = nullptr)
      : device_(device),
        stream_(stream),
        late_refusal_(late_refusal),
        before_(std::exchange(Current(), this)) {}
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream() {
    kept_.clear();
    Current() = before_;
  }

  // Null on a thread that is on no guest's stream.
  static OnStream* current() { return Current(); }

  Device& device() const { return device_; }
  const Stream& stream() const { return stream_; }
  // A flag in pinned memory, which a step raises for bad row splits that nobody waits to hear of.
  uint32_t* late_refusal() const { return late_refusal_; }
  // For device memory that the stream is using, and that another thread might drop meanwhile.
  void Keep(std::shared_ptr<const void> memory) { kept_.push_back(std::move(memory)); }

 private:
  static OnStream*& Current() {
    thread_local OnStream* current = nullptr;
    return current;
  }

  Device& device_;
  const Stream stream_;
  uint32_t* const late_refusal_;
  OnStream* const before_;
  std::vector<std::shared_ptr<const void>> kept_;
};

// Gives the thread its own CUDA context and capture mode back at the end of the scope.
class ThreadLoan {
 public:
  // For a device that is yet to be opened.
  explicit ThreadLoan(bool may_use_gpu);
  // Also makes the device current.
  explicit ThreadLoan(Device& device);
  ThreadLoan(const ThreadLoan&) = delete;
  ThreadLoan& operator=(const ThreadLoan&) = delete;
  ~ThreadLoan();

 private:
  // These three are defined only in a build with CUDA.
  void Begin();
  void MakeCurrent(Device& device);
  void End();

  const bool is_needed_;
  void* context_ = nullptr;
  int capture_mode_ = -1;  // Negative unless it has been changed.
};

}  // namespace hashery
