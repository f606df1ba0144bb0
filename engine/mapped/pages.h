#pragma once

// A frozen table's memory as a reader maps it: the server's pieces, end to end in one range of
// addresses, and read-only.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/core/internal/file_descriptor.h"

namespace hashery::mapped {

class Pages {
 public:
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  virtual ~Pages() = default;

  virtual absl::Status Map(int64_t offset, int64_t bytes, int descriptor) = 0;
  virtual std::byte* data() const = 0;

  // The rest is for a GPU. This is its number in this process, or -1 for the CPU.
  virtual int gpu() const { return -1; }
  // Calls `launch`, which gives a cudaError_t, with the GPU current. If the stream is capturing,
  // its graph keeps the pages mapped.
  virtual absl::Status Launch(void* /*stream*/, absl::FunctionRef<int()> /*launch*/) {
    return absl::UnimplementedError("the CPU has no kernels");
  }
  // Refuses an address on which a kernel would fault.
  virtual absl::Status CheckReaches(const void* /*address*/) const { return absl::OkStatus(); }
  // Waits for all of this process's work on the GPU. It keeps the pages for good if it cannot.
  virtual void AwaitWork() {}

 protected:
  explicit Pages(FileDescriptor lease) : lease_(std::move(lease)) {}

  const FileDescriptor& lease() const { return lease_; }

 private:
  // Closed last, which tells the server that the memory is free.
  const FileDescriptor lease_;
};

// These reserve the addresses.
absl::StatusOr<std::shared_ptr<Pages>> NewHostPages(int64_t bytes, FileDescriptor lease);
// Defined only in a build with CUDA, as are the next two.
absl::StatusOr<std::shared_ptr<Pages>> NewGpuPages(absl::string_view gpu_uuid, int64_t bytes,
                                                   FileDescriptor lease);

// ForEachTile on a stream of the current GPU. Both give a cudaError_t.
template <typename Step>
int LaunchTiles(void* stream, int64_t count, int64_t pieces, const Step& step);
// Loads the steps' kernels now, since a first launch would wait for the GPU to do so.
int LoadKernels();

}  // namespace hashery::mapped
