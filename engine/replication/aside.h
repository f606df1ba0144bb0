#pragma once

#include "engine/runtime/runtime.h"

namespace hashery::replication {

// For a follower's session that may hold writes which its primary lacks, and that is about to be
// replaced or deleted. Saves it in the data directory's folder `aside`, as a backup, and logs that.
// A session that is out of service has its files copied there instead. It blocks.
absl::Status KeepAside(Runtime& runtime, Session& session);

}  // namespace hashery::replication
