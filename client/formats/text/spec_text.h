#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/core/grid_spec.h"
#include "engine/core/table_spec.h"

// Types, columns and features as text, the same on the command line and in an exported file.

namespace hashery::formats {

// A table's key: a type such as "int64" or "int32x3", or "string".
absl::Status ParseKey(absl::string_view text, TableSpec& table);
std::string FormatKey(const TableSpec& table);

// "NAME:TYPE", and for a default, "=1.5", "=uniform:LOW,HIGH[,SEED]" or
// "=normal:MEAN,STDDEV[,SEED]".
absl::StatusOr<ColumnSpec> ParseColumn(absl::string_view text);
std::string FormatColumn(const ColumnSpec& column);

// The part after "=", or nothing for a column that was given no default.
std::string FormatDefault(const ColumnDefault& value);

// "NAME:RULE", or "NAME" for a mean.
absl::StatusOr<FeatureSpec> ParseFeature(absl::string_view text);
std::string FormatFeature(const FeatureSpec& feature);

// The shortest text that reads back as the same number.
std::string FormatNumber(double number);

}  // namespace hashery::formats
