#include "client/cli/flag_values.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/formats/file_format.h"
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

absl::Status CheckFind(const Invocation& invocation) {
  const std::string& output = invocation.output;
  if (output == "-" && invocation.json) {
    return InvalidArgument("--json and --output - both want standard output; leave one out");
  }
  const std::string extension = formats::Extension(output);
  if (output.empty() || output == "-" || extension == ".csv" || extension == ".npz") {
    return absl::OkStatus();
  }
  return InvalidArgument("--output: got ", Quoted(output), ", expected a .csv or .npz file, or -");
}

}  // namespace

absl::StatusOr<TensorType> ParseType(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, 'x');
  TensorType type;
  HASHERY_ASSIGN_OR_RETURN(type.dtype, ParseDType(parts.front()));
  for (size_t i = 1; i < parts.size(); ++i) {
    if (!absl::SimpleAtoi(parts[i], &type.shape.emplace_back())) {
      return InvalidArgument("got ", Quoted(text), ", expected a type such as int64 or int32x3");
    }
  }
  return type;
}

std::string FormatType(const TensorType& type) {
  std::string text(Name(type.dtype));
  for (const int64_t length : type.shape) absl::StrAppend(&text, "x", length);
  return text;
}

absl::StatusOr<ColumnSpec> ParseColumn(absl::string_view text) {
  const size_t colon = text.find(':');
  if (colon == absl::string_view::npos) {
    return InvalidArgument("got ", Quoted(text),
                           ", expected NAME:TYPE, such as embedding:float32x64");
  }
  HASHERY_ASSIGN_OR_RETURN(TensorType type, ParseType(text.substr(colon + 1)));
  return ColumnSpec{std::string(text.substr(0, colon)), std::move(type)};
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
  if (invocation.command == Command::kTableFind) return CheckFind(invocation);
  if (invocation.command == Command::kVoxelize) return CheckVoxelize(invocation);
  return absl::OkStatus();
}

}  // namespace hashery::cli
