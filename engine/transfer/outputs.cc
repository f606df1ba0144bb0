#include "engine/transfer/outputs.h"

#include "engine/core/internal/arithmetic.h"

namespace hashery {
namespace {

// As the deleter of a result's owner, it can be found again once the owner's type is forgotten.
struct DeleteBlock {
  void operator()(Buffer<std::byte>* block) const { delete block; }

  int64_t bytes;
};

}  // namespace

ArrayBytes ArrayOffsets(const ArrayBytes& array_bytes) {
  ArrayBytes offsets(array_bytes.size() + 1);
  for (size_t array = 0; array < array_bytes.size(); ++array) {
    offsets[array + 1] = offsets[array] + RoundUp(array_bytes[array], kArrayAlignment);
  }
  return offsets;
}

absl::StatusOr<Owner> QueueCopyToHost(Device& device, TensorView& tensor) {
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> copy,
                           device.Allocate(std::ssize(tensor.data), MemoryKind::kPinned));
  device.Copy(copy.data(), tensor.data.data(), copy.bytes());
  Owner source = std::move(tensor.owner);
  tensor = {tensor.type, {copy.data(), tensor.data.size()}, Memory::kHost};
  tensor.owner = std::make_shared<Buffer<std::byte>>(std::move(copy));
  return source;
}

int64_t BytesHeldBy(const TensorView& result) {
  const auto* block = std::get_deleter<DeleteBlock>(result.owner);
  return block != nullptr ? block->bytes : std::ssize(result.data);
}

// The limit falls when another process takes more of the GPU.
Allowance::Share ShareInTransit(JobContext& context, int64_t bytes) {
  return context.in_transit.TakeWithin(bytes, context.device.budget().limit() / 32);
}

Allowance::Share ShareToStayOnGpu(JobContext& context, Caller::Fetches fetches, int64_t bytes) {
  const bool is_wanted = fetches == Caller::Fetches::kAllResults ||
                         (fetches == Caller::Fetches::kLargeResults && bytes >= kLargeTensorBytes);
  return is_wanted && !context.device.is_cpu() ? ShareInTransit(context, bytes) : nullptr;
}

absl::StatusOr<Outputs> Outputs::Create(JobContext& context, const ArrayBytes& array_bytes,
                                        Caller::Fetches fetches, size_t read_by_host) {
  Device& device = context.device;
  Outputs outputs(device);
  outputs.offsets_ = ArrayOffsets(array_bytes);
  const int64_t total = outputs.offsets_.back();
  Allowance::Share share;
  if (total > outputs.offsets_[read_by_host]) share = ShareToStayOnGpu(context, fetches, total);
  outputs.arrays_on_host_ = share ? read_by_host : array_bytes.size();

  const bool is_mapped = !share && total <= kLargestMappedBytes;
  if (device.is_cpu() && !is_mapped) {
    // Host memory is this device's own while steps write it, but not while a slow caller reads it.
    HASHERY_RETURN_IF_ERROR(device.budget().Charge(total));
    outputs.device_memory_ = {nullptr, [&device, total](auto) { device.budget().Refund(total); }};
  }
  HASHERY_ASSIGN_OR_RETURN(
      Buffer<std::byte> on_host,
      device.Allocate(outputs.offsets_[outputs.arrays_on_host_], MemoryKind::kPinned));
  outputs.for_steps_ = on_host.data();
  const DeleteBlock deleter{on_host.bytes()};
  outputs.on_host_ = {new Buffer<std::byte>(std::move(on_host)), deleter};
  if (device.is_cpu() || is_mapped) return outputs;

  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> on_device, device.Allocate(total));
  outputs.for_steps_ = on_device.data();
  outputs.device_memory_ = CountedOwner(std::move(on_device), std::move(share));
  if (OnStream* const guest = OnStream::current()) guest->Keep(outputs.device_memory_);
  return outputs;
}

Outputs Outputs::In(Device& device, const ArrayBytes& array_bytes,
                    const SharedRange& reply_buffer) {
  Outputs outputs(device);
  outputs.offsets_ = ArrayOffsets(array_bytes);
  outputs.for_steps_ = reply_buffer.bytes.data();
  outputs.device_memory_ = reply_buffer.owner;
  outputs.device_memory_kind_ = reply_buffer.memory;
  return outputs;
}

void Outputs::Download() const {
  if (arrays_on_host_ == 0 || for_steps_ == on_host_->data()) return;
  device_->Copy(on_host_->data(), for_steps_, on_host_->bytes());
}

TensorView Outputs::View(size_t array, const TensorType& element, int64_t first,
                         int64_t count) const {
  const bool is_on_host = array < arrays_on_host_;
  const std::byte* start =
      (is_on_host ? on_host_->data() : for_steps_) + offsets_[array] + first * element.bytes();
  return {element.Times(count),
          {start, start + count * element.bytes()},
          is_on_host ? Memory::kHost : device_memory_kind_,
          is_on_host ? Owner(on_host_) : device_memory_};
}

}  // namespace hashery
