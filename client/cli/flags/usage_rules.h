#pragma once

#include "absl/status/status.h"
#include "client/cli/invocation.h"

namespace hashery::cli {

// Checks what no flag can alone, such as that the range has as many axes as the voxel size.
absl::Status CheckTogether(const Invocation& invocation);

}  // namespace hashery::cli
