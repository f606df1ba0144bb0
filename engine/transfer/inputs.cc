#include "engine/transfer/inputs.h"

#include <algorithm>
#include <iterator>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/trace_range.h"
#include "engine/transfer/outputs.h"

namespace hashery {
namespace {

bool IsReadyForSteps(Device& device, const TensorView& tensor, Inputs::Rewrites rewrites) {
  constexpr uintptr_t kLineBytes = 128;
  const auto address = reinterpret_cast<uintptr_t>(tensor.data.data());
  const bool is_in_devices_memory = (tensor.memory == Memory::kHost) == device.is_cpu();
  if (rewrites == Inputs::Rewrites::kHarmlessOnDevice) {
    return is_in_devices_memory && address % ByteWidth(tensor.type.dtype) == 0;
  }
  if (address % kLineBytes != 0) return false;
  if (rewrites == Inputs::Rewrites::kHarmful) return is_in_devices_memory && !tensor.is_shared;
  const bool may_be_pinned = tensor.is_shared || std::ssize(tensor.data) >= kLargeTensorBytes;
  return is_in_devices_memory || (may_be_pinned && device.Reaches(tensor.data.data()));
}

// How the pieces of a batch get to where steps read them.
enum class Route : uint8_t {
  kMapped,        // Joined in pinned memory, and read there.
  kJoinedOnHost,  // And then copied as one, since each copy to a GPU costs microseconds.
  kOneByOne,
};

}  // namespace

absl::Status MakeReadable(Device& device, TensorView& tensor) {
  if (!tensor.is_shared && tensor.memory == Memory::kHost) return absl::OkStatus();
  const OnLane lane(Lane::kCopies);
  HASHERY_ASSIGN_OR_RETURN(const Owner source, QueueCopyToHost(device, tensor));
  return device.Wait();
}

absl::Status SendAhead(JobContext& context, std::span<TensorView* const> tensors) {
  Device& device = context.device;
  if (device.is_cpu()) return absl::OkStatus();
  const TraceRange range("send ahead");
  const OnLane lane(Lane::kCopies);
  std::vector<Owner> sources;
  for (TensorView* const each : tensors) {
    TensorView& tensor = *each;
    const int64_t bytes = std::ssize(tensor.data);
    if (tensor.memory == Memory::kGpu || bytes < kLargeTensorBytes) continue;
    Allowance::Share share = ShareInTransit(context, bytes);
    if (share == nullptr) continue;
    absl::StatusOr<Buffer<std::byte>> copy = device.Allocate(bytes);
    if (!copy.ok()) continue;
    device.Copy(copy->data(), tensor.data.data(), bytes);
    sources.push_back(std::move(tensor.owner));
    tensor = {tensor.type, {copy->data(), tensor.data.size()}, Memory::kGpu};
    tensor.owner = CountedOwner(*std::move(copy), std::move(share));
  }
  return sources.empty() ? absl::OkStatus() : device.Wait();
}

absl::StatusOr<Inputs> Inputs::Upload(Device& device, std::span<const Arrays> requests,
                                      Rewrites rewrites) {
  Inputs inputs;
  inputs.addresses_.resize(requests.front().size());
  ArrayBytes sizes(requests.front().size());
  bool are_small_and_on_host = true;
  for (const Arrays& request : requests) {
    for (size_t array = 0; array < sizes.size(); ++array) {
      const TensorView& piece = *request[array];
      if (requests.size() == 1 && IsReadyForSteps(device, piece, rewrites)) {
        inputs.addresses_[array] = piece.data.data();
        continue;
      }
      sizes[array] += std::ssize(piece.data);
      are_small_and_on_host &=
          piece.memory == Memory::kHost && std::ssize(piece.data) < kLargeTensorBytes;
    }
  }
  const ArrayBytes offsets = ArrayOffsets(sizes);
  const int64_t total = offsets.back();
  Route route = are_small_and_on_host && !device.is_cpu() ? Route::kJoinedOnHost : Route::kOneByOne;
  const int64_t most_mapped =
      rewrites == Rewrites::kHarmlessOnDevice ? kLargestMappedBytes / 16 : kLargestMappedBytes;
  if (are_small_and_on_host && total <= most_mapped) route = Route::kMapped;

  HASHERY_ASSIGN_OR_RETURN(
      inputs.on_host_, device.Allocate(route == Route::kOneByOne ? 0 : total, MemoryKind::kPinned));
  HASHERY_ASSIGN_OR_RETURN(inputs.on_device_, device.Allocate(route == Route::kMapped ? 0 : total));
  std::byte* const joined =
      (route == Route::kOneByOne ? inputs.on_device_ : inputs.on_host_).data();
  const std::byte* const read =
      (route == Route::kMapped ? inputs.on_host_ : inputs.on_device_).data();
  for (size_t array = 0; array < sizes.size(); ++array) {
    if (inputs.addresses_[array] != nullptr) continue;
    inputs.addresses_[array] = read + offsets[array];
    std::byte* to = joined + offsets[array];
    for (const Arrays& request : requests) {
      const std::span<const std::byte> piece = request[array]->data;
      if (route == Route::kOneByOne) {
        device.Copy(to, piece.data(), std::ssize(piece));
      } else {
        std::ranges::copy(piece, to);
      }
      to += piece.size();
    }
  }
  if (route == Route::kJoinedOnHost) device.Copy(inputs.on_device_.data(), joined, total);
  return inputs;
}

}  // namespace hashery
