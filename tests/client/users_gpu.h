#pragma once

#include <dlfcn.h>

#include <future>
#include <memory>

#include "tests/client/every_call.h"

namespace hashery {

// Uses the GPU as a user's program would, with none of the client's code. Any failure is the
// test's.
class UsersGpu {
 public:
  // Says why if there is no GPU.
  absl::Status Open() {
    library_ = dlopen("libcuda.so.1", RTLD_NOW);
    if (library_ == nullptr || Try("cuInit", 0U) != 0) return absl::NotFoundError("no GPU");
    int device = 0;
    void* context = nullptr;
    Call("cuDeviceGet", &device, 0);
    Call("cuDevicePrimaryCtxRetain", &context, device);
    Call("cuCtxSetCurrent", context);
    constexpr unsigned kNotOrderedWithTheDefaultStream = 1;
    Call("cuStreamCreate", &stream_, kNotOrderedWithTheDefaultStream);
    return absl::OkStatus();
  }

  CUstream_st* stream() const { return stream_; }

  EveryCall::Way Way() const {
    return {.place = [this](const TensorView& host) { return UploadLate(host); },
            .fetch = [this](const SharedTensor& result) { return Download(result.view()); },
            .stream = stream_};
  }

  // A tensor that holds other bytes until work that is still queued on the stream has run.
  TensorView UploadLate(const TensorView& host) const {
    if (host.data.empty()) return {host.type, {}, Memory::kGpu};
    const TensorView source = Allocate(host.type);
    TensorView late = Allocate(host.type);
    Copy(host.data, source.data.data());
    Call("cuMemsetD8Async", late.data.data(), uint8_t{0x55}, late.data.size(), stream_);
    Wait();
    Delay();
    Copy(source.data, late.data.data());
    return late;
  }

  // Queues a copy of a result that runs only after a while.
  TensorView CopyLate(const SharedTensor& result) const {
    TensorView copy = Allocate(result.type);
    Delay();
    Copy(result.data, copy.data.data());
    return copy;
  }

  Tensor Download(const TensorView& tensor) const {
    EXPECT_EQ(tensor.memory, Memory::kGpu) << tensor.type.ToString();
    Tensor host{tensor.type, std::string(tensor.data.size(), '\0')};
    Copy(tensor.data, host.data.data());
    Wait();
    return host;
  }

  void Copy(std::span<const std::byte> from, const void* to) const {
    if (!from.empty()) Call("cuMemcpyAsync", to, from.data(), from.size(), stream_);
  }
  // Stops the stream until the promise is kept or dropped, or for two seconds.
  std::promise<void> Hold() const {
    std::promise<void> release;
    void (*wait)(void*) = [](void* released) {
      const std::unique_ptr<std::future<void>> own(static_cast<std::future<void>*>(released));
      own->wait_for(std::chrono::seconds(2));
    };
    Call("cuLaunchHostFunc", stream_, wait, new std::future<void>(release.get_future()));
    return release;
  }
  bool is_busy() const { return Try("cuStreamQuery", stream_) != 0; }
  void* CurrentContext() const {
    void* context = nullptr;
    Call("cuCtxGetCurrent", &context);
    return context;
  }
  void Wait() const { Call("cuStreamSynchronize", stream_); }

 private:
  template <typename... Arguments>
  int Try(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function == nullptr ? -1 : function(arguments...);
  }
  template <typename... Arguments>
  void Call(const char* name, Arguments... arguments) const {
    EXPECT_EQ(Try(name, arguments...), 0) << name;
  }

  // Never freed, since freeing would wait for the stream and hide a fault in the ordering.
  TensorView Allocate(const TensorType& type) const {
    const auto bytes = static_cast<size_t>(type.bytes());
    const std::byte* address = nullptr;
    Call("cuMemAlloc_v2", &address, bytes);
    return {type, {address, bytes}, Memory::kGpu};
  }

  void Delay() const {
    void (*sleep)(void*) = [](void*) { std::this_thread::sleep_for(milliseconds(20)); };
    Call("cuLaunchHostFunc", stream_, sleep, static_cast<void*>(nullptr));
  }

  void* library_ = nullptr;
  CUstream_st* stream_ = nullptr;
};

}  // namespace hashery
