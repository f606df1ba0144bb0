#include "engine/runtime/inputs.h"

#include <algorithm>
#include <iterator>

#include "engine/core/arithmetic.h"
#include "engine/device/trace_range.h"
#include "engine/runtime/staging.h"

namespace hashery {
namespace {

bool IsReadyForSteps(const Device& device, const TensorView& tensor) {
  return !tensor.is_shared && (tensor.memory == Memory::kHost) == device.is_cpu() &&
         reinterpret_cast<uintptr_t>(tensor.data.data()) % kArrayAlignment == 0;
}

}  // namespace

absl::Status MakeReadable(Device& device, TensorView& tensor) {
  if (!tensor.is_shared && tensor.memory == Memory::kHost) return absl::OkStatus();
  const OnLane lane(Lane::kCopies);
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> copy,
                           device.Allocate(std::ssize(tensor.data), MemoryKind::kStaging));
  device.Copy(copy.data(), tensor.data.data(), copy.bytes());
  HASHERY_RETURN_IF_ERROR(device.Wait());
  tensor = {tensor.type, {copy.data(), tensor.data.size()}, Memory::kHost};
  tensor.owner = std::make_shared<Buffer<std::byte>>(std::move(copy));
  return absl::OkStatus();
}

absl::Status SendAhead(JobContext& context, std::span<TensorView> tensors) {
  Device& device = context.device;
  if (device.is_cpu()) return absl::OkStatus();
  const TraceRange range("send ahead");
  const OnLane lane(Lane::kCopies);
  std::vector<Owner> sources;
  for (TensorView& tensor : tensors) {
    const int64_t bytes = std::ssize(tensor.data);
    if (tensor.memory == Memory::kGpu || bytes < kLargeTensorBytes) continue;
    Allowance::Share share = context.in_transit.Take(bytes);
    if (share == nullptr) continue;
    absl::StatusOr<Buffer<std::byte>> copy = device.Allocate(bytes);
    if (!copy.ok()) continue;
    device.Copy(copy->data(), tensor.data.data(), bytes);
    sources.push_back(std::move(tensor.owner));
    tensor = {tensor.type, {copy->data(), tensor.data.size()}, Memory::kGpu};
    tensor.owner = OwnerOf(*std::move(copy), std::move(share));
  }
  return sources.empty() ? absl::OkStatus() : device.Wait();
}

absl::StatusOr<Inputs> Inputs::Upload(Device& device, std::span<const Arrays> parts) {
  const auto is_used_in_place = [&](size_t array) {
    return parts.size() == 1 && IsReadyForSteps(device, parts.front()[array]);
  };
  std::vector<int64_t> sizes(parts.front().size());
  // Small pieces are joined on the host, since each copy to a GPU costs microseconds.
  bool joins_on_host = true;
  for (const Arrays& part : parts) {
    for (size_t array = 0; array < sizes.size(); ++array) {
      if (is_used_in_place(array)) continue;
      const int64_t bytes = std::ssize(part[array].data);
      sizes[array] += bytes;
      joins_on_host &= part[array].memory == Memory::kHost && bytes < kLargeTensorBytes;
    }
  }
  const std::vector<int64_t> offsets = ArrayOffsets(sizes);
  const int64_t total = offsets.back();
  const bool is_mapped = joins_on_host && total <= kLargestMappedBytes;
  joins_on_host = is_mapped || (joins_on_host && !device.is_cpu());

  Inputs inputs;
  HASHERY_ASSIGN_OR_RETURN(inputs.on_host_,
                           device.Allocate(joins_on_host ? total : 0, MemoryKind::kStaging));
  HASHERY_ASSIGN_OR_RETURN(inputs.on_device_, device.Allocate(is_mapped ? 0 : total));
  std::byte* const joined = (joins_on_host ? inputs.on_host_ : inputs.on_device_).data();
  const std::byte* const read = (is_mapped ? inputs.on_host_ : inputs.on_device_).data();
  for (size_t array = 0; array < sizes.size(); ++array) {
    const bool in_place = is_used_in_place(array);
    inputs.addresses_.push_back(in_place ? parts.front()[array].data.data()
                                         : read + offsets[array]);
    if (in_place) continue;
    std::byte* to = joined + offsets[array];
    for (const Arrays& part : parts) {
      const std::span<const std::byte> piece = part[array].data;
      if (joins_on_host) {
        std::ranges::copy(piece, to);
      } else {
        device.Copy(to, piece.data(), std::ssize(piece));
      }
      to += piece.size();
    }
  }
  if (joins_on_host) device.Copy(inputs.on_device_.data(), joined, inputs.on_device_.bytes());
  return inputs;
}

}  // namespace hashery
