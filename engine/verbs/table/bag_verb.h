#pragma once

#include "engine/embedding/bags.h"
#include "engine/verbs/verb.h"

namespace hashery::verbs {

// What Pool and Update share. The first inputs are the keys, and then the row splits and the
// weights if the request has them.
struct BagVerb {
  embedding::BagTensors tensors;
  embedding::Bags bags;  // From PlanBags.

  absl::Status PlanBags(const Target& target, Plan& plan) {
    if (tensors.padding_key) {
      HASHERY_RETURN_IF_ERROR(MakeReadable(target.device, *tensors.padding_key));
    }
    HASHERY_ASSIGN_OR_RETURN(bags, embedding::CheckBags(target.table, tensors));
    plan.elements = bags.key_count;
    plan.inputs = {&tensors.keys};
    if (tensors.row_splits) plan.inputs.push_back(&*tensors.row_splits);
    if (tensors.weights) plan.inputs.push_back(&*tensors.weights);
    plan.rewrites = Inputs::Rewrites::kHarmlessOnDevice;
    plan.may_outlast_turn = true;
    // Bags move far more bytes inside the device than the request and its reply hold.
    constexpr int64_t kMostBriefBytes = int64_t{4} << 20;
    plan.is_open_ended =
        bags.key_count * target.table.columns[bags.column].type.bytes() > kMostBriefBytes;
    return absl::OkStatus();
  }

  embedding::Bags BagsOnDevice(const Batch& batch) const {
    embedding::Bags on_device = bags;
    on_device.table = &batch.table;
    on_device.table_name = batch.name;
    size_t input = 0;
    on_device.keys = batch.input(input++);
    if (tensors.row_splits) on_device.row_splits = batch.input(input++);
    if (tensors.weights) on_device.weights = batch.input<float>(input);
    return on_device;
  }
};

}  // namespace hashery::verbs
