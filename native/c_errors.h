#pragma once

#include "absl/status/status.h"

namespace hashery::native {

// Gives the status's code, and keeps a failure's message for hashery_last_error.
int Report(const absl::Status& status);

}  // namespace hashery::native
