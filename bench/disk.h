#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"

namespace hashery::bench {

// The disk's own speed, with nothing of Hashery in the way. Each returns seconds.

// One stream to a new file, until it is on disk. It either starts each piece on its way at once, or
// leaves that to the final flush.
absl::StatusOr<double> TimeSequentialWrite(const std::filesystem::path& folder, int64_t bytes,
                                           bool starts_early);
// The median for 4 KiB.
absl::StatusOr<double> TimeAppendAndFlush(const std::filesystem::path& folder);
// Every file under the folder, from the disk and not the page cache.
absl::StatusOr<double> TimeSequentialRead(const std::filesystem::path& folder);

// Drops the files under the folder from the page cache. They must have been flushed.
void EvictFromCache(const std::filesystem::path& folder);

}  // namespace hashery::bench
