#pragma once

#include <string>
#include <vector>

#include "client/cli/flags/command_spec.h"

// The flags that several commands share for reading and writing files, and their checks.

namespace hashery::cli {

inline constexpr const char* kPointFiles =
    ".bin, .npy, .npz, PLY, PCD, LAS, LAZ, .pts or text; - is stdin";

// The table's name, a file of records and how to read it, and then `others`.
std::vector<Flag> WithRecords(Invocation& target, const std::vector<Flag>& others,
                              Occurs file = Occurs::kRequired);
Flag OnConflictFlag(Invocation& target);
Flag IgnoreExtraFieldsFlag(Invocation& target);

// `flags`, and then those that say how to read a file of points.
std::vector<Flag> WithPointLayout(Invocation& target, std::vector<Flag> flags);
// The flags that give each scan a pose, between `before` and `after`.
std::vector<Flag> WithPoseFlags(Invocation& target, std::vector<Flag> before,
                                const std::vector<Flag>& after);
absl::Status CheckPoseFlags(const PoseFlags& poses);
Flag PngFlag(Invocation& target);
Flag ColorMaxFlag(Invocation& target);

using Extensions = std::vector<std::string>;

// Refuses a path with another extension. An empty path passes. `alternative` ends the message.
absl::Status CheckExtension(absl::string_view flag, const std::string& path, Extensions allowed,
                            absl::string_view alternative = "");
// The same for --output of records, which may also be "-".
absl::Status CheckRecordOutput(const Invocation& invocation, Extensions allowed = {".csv", ".npz"});
// The same for --output and --png of points.
absl::Status CheckCloudOutputs(const Invocation& invocation);

}  // namespace hashery::cli
