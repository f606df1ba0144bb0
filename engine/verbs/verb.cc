#include "engine/verbs/verb.h"

#include <algorithm>

#include "engine/core/internal/limits.h"
#include "engine/session/apply_effects.h"

namespace hashery::verbs {

ArrayBytes BytesOfEach(const EntryTypes& entries, int64_t count) {
  ArrayBytes bytes;
  for (const TensorType& entry : entries) bytes.push_back(count * entry.bytes());
  return bytes;
}

int64_t BytesPerElement(const EntryTypes& entries) {
  int64_t bytes = 0;
  for (const TensorType& entry : entries) bytes += entry.bytes();
  return bytes;
}

ReplySize Plan::reply_size() const {
  return {rest_of_reply.bytes + segments.value_or(elements) * BytesPerElement(outputs),
          rest_of_reply.tensors + std::ssize(outputs)};
}

bool Plan::AreInputsOnGpu() const {
  return std::ranges::all_of(inputs, [](const TensorView* input) {
    return input->memory == Memory::kGpu || input->data.empty();
  });
}

absl::StatusOr<Outputs> AllocateOutputs(JobContext& context, const EntryTypes& entries,
                                        int64_t count, Caller::Fetches fetches,
                                        size_t read_by_host) {
  return Outputs::Create(context, BytesOfEach(entries, count), fetches, read_by_host);
}

absl::Status Batch::BeginWrite(WriteBounds bounds) {
  bounds.results = traits.remembered_as ? std::ssize(ends) : 0;
  bounds.result_bytes += bounds.results * kKeptResultOverhead;
  HASHERY_ASSIGN_OR_RETURN(recorder, session.BeginWrite(bounds));
  has_begun_write = true;
  return absl::OkStatus();
}

absl::Status Batch::ApplyAndRecord(const Effect& effect) {
  HASHERY_RETURN_IF_ERROR(ApplyEffects(table, {&effect, 1}));
  recorder.Add(effect);
  return absl::OkStatus();
}

absl::Status Batch::Start() {
  const int64_t entries = plan.segments.value_or(count());
  if (reply_buffer.bytes.empty()) {
    HASHERY_ASSIGN_OR_RETURN(outputs, AllocateOutputs(context, plan.outputs, entries, fetches,
                                                      plan.outputs_read_by_host));
  } else {
    outputs = Outputs::In(context.device, BytesOfEach(plan.outputs, entries), reply_buffer);
  }
  HASHERY_ASSIGN_OR_RETURN(inputs, Inputs::Upload(context.device, inputs_of_each, plan.rewrites));
  return absl::OkStatus();
}

absl::Status Batch::Finish() {
  if (std::exchange(has_finished, true)) return absl::OkStatus();
  outputs->Download();
  return context.device.Wait();
}

bool Batch::MayOutlastTurn() const {
  return OnStream::current() != nullptr && plan.may_outlast_turn && plan.AreInputsOnGpu() &&
         outputs->are_all_on_gpu() && !recorder.reads_back();
}

absl::Status ValidateList(absl::string_view field, const TensorView& list,
                          const TensorType& entry) {
  HASHERY_RETURN_IF_ERROR(WithContext(list.ValidateListOf(entry), field));
  if (list.length() <= kMaxElements) return absl::OkStatus();
  return InvalidArgument(field, ": got ", list.length(), ", expected at most ", kMaxElements);
}

}  // namespace hashery::verbs
