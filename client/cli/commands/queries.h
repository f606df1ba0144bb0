#pragma once

#include <cstdint>
#include <vector>

#include "client/cli/flags/command_spec.h"

// What the commands share that ask a grid or a map about each of some points or cells.

namespace hashery::cli {

Flag CellsFlag(Invocation& target);
// Refuses anything but one of a FILE and --cells, and an --output that is not for records.
absl::Status CheckPointsOrCells(const Invocation& invocation);

absl::StatusOr<Tensor> ReadCells(const Invocation& invocation);
absl::StatusOr<Tensor> ReadPositions(const Invocation& invocation);

// Prints the fields, of which the first has a number for each query, or writes them to --output.
// `hits` of the queries found `what`, such as "a voxel".
absl::Status ReportQueries(const Invocation& invocation, const std::vector<ColumnView>& fields,
                           int64_t hits, absl::string_view what);

}  // namespace hashery::cli
