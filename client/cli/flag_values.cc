#include "client/cli/flag_values.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/formats/file_format.h"
#include "engine/core/limits.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

absl::StatusOr<std::vector<double>> ParseNumbers(absl::string_view text) {
  std::vector<double> numbers;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtod(part, &numbers.emplace_back())) {
      return InvalidArgument("got ", Quoted(text), ", expected numbers with commas between them");
    }
  }
  return numbers;
}

absl::Status CheckVoxelize(const Invocation& invocation) {
  const VoxelizeSettings& settings = invocation.voxelize;
  if (!settings.range_min.empty() && settings.range_min.size() != settings.voxel_size.size()) {
    return InvalidArgument("--range: got ", 2 * settings.range_min.size(), " numbers, expected ",
                           2 * settings.dims(), " for the ", settings.dims(),
                           " axes of --voxel-size");
  }
  if (!invocation.output.empty() && formats::Extension(invocation.output) != ".npz") {
    return InvalidArgument("--output: got ", Quoted(invocation.output), ", expected a .npz file");
  }
  if (std::ranges::count(invocation.files, "-") > 1) {
    return InvalidArgument("standard input, \"-\", can be given only once");
  }
  return settings.Validate();
}

absl::Status CheckOutput(const Invocation& invocation) {
  const std::string& output = invocation.output;
  if (output == "-" && invocation.json) {
    return InvalidArgument("--json and --output - both want standard output; leave one out");
  }
  const bool is_export = invocation.command == Command::kTableExport;
  const std::string extension = formats::Extension(output);
  if (output.empty() || output == "-" || extension == ".csv" || extension == ".npz" ||
      (is_export && extension == ".safetensors")) {
    return absl::OkStatus();
  }
  return InvalidArgument("--output: got ", Quoted(output), ", expected a ",
                         is_export ? ".safetensors, " : "", ".csv or .npz file, or -");
}

}  // namespace

absl::StatusOr<double> ParseTimeToLive(absl::string_view text) {
  absl::string_view number = text;
  double unit = 1;
  for (const auto& [suffix, seconds] :
       {std::pair("ms", 1e-3), {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}) {
    if (!absl::ConsumeSuffix(&number, suffix)) continue;
    unit = seconds;
    break;
  }
  if (double count = 0; absl::SimpleAtod(number, &count) && count * unit >= kShortestTtlSeconds &&
                        count * unit <= kLongestTtlSeconds) {
    return count * unit;
  }
  return InvalidArgument("got ", Quoted(text),
                         ", expected a time such as 90s, 15m, 12h or 7d, from ",
                         kShortestTtlSeconds, " to ", kLongestTtlSeconds, " seconds");
}

absl::StatusOr<int64_t> ParseCount(absl::string_view text, int64_t least, int64_t most) {
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count >= least && count <= most) {
    return count;
  }
  return InvalidArgument("got ", Quoted(text), ", expected a whole number ",
                         most == INT64_MAX ? absl::StrCat("of at least ", least)
                                           : absl::StrCat("from ", least, " to ", most));
}

absl::StatusOr<Convention> ParseConvention(absl::string_view text) {
  if (text == "open3d") return Convention::kOpen3d;
  return InvalidArgument("got ", Quoted(text), ", expected open3d");
}

absl::StatusOr<std::vector<double>> ParseVoxelSize(absl::string_view text) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<double> sizes, ParseNumbers(text));
  return sizes.size() == 1 ? std::vector(3, sizes.front()) : sizes;
}

absl::Status ParseRange(absl::string_view text, VoxelizeSettings& settings) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<double> numbers, ParseNumbers(text));
  if (numbers.size() % 2 != 0) {
    return InvalidArgument("got ", numbers.size(), " numbers, expected the lower corner and then ",
                           "the upper, such as 0,-40,-3,70.4,40,1");
  }
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  settings.range_min.assign(numbers.begin(), middle);
  settings.range_max.assign(middle, numbers.end());
  return absl::OkStatus();
}

absl::Status CheckTogether(const Invocation& invocation) {
  if (invocation.command == Command::kTableCreate) return invocation.table.Validate();
  if (invocation.command == Command::kTableFind || invocation.command == Command::kTableExport) {
    return CheckOutput(invocation);
  }
  if (invocation.command == Command::kVoxelize) return CheckVoxelize(invocation);
  return absl::OkStatus();
}

}  // namespace hashery::cli
