#pragma once

#include "engine/index/index.h"

namespace hashery {

// Open addressing. linear_steps.h describes it.
absl::StatusOr<std::unique_ptr<Index>> NewLinearIndex(Device& device, int64_t capacity,
                                                      const IndexOptions& options);

}  // namespace hashery
