#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/records.h"
#include "client/formats/text/fields.h"

// Decides, by their names, which of a file's fields hold a table's key and each of its columns.

namespace hashery::formats {

// A value is in one field, or in one for each of its elements.
struct FieldMap {
  Fields key;
  Fields rows;                  // Empty unless they are asked for and the file has them.
  std::vector<Fields> columns;  // In the table's order. Empty for one that is not to be read.
  Fields extra;                 // Those that are not read, unless only the keys are.
  std::vector<std::string> notes;
};

// Whether a field may hold a single element, as in CSV, or is always a whole value, as in .npz.
enum class FieldKind : uint8_t { kElementOrValue, kValue };

absl::StatusOr<FieldMap> MapFields(const std::vector<std::string>& names, FieldKind kind,
                                   const TableSpec& table, const RecordOptions& options);

// Refuses a file that leaves a column without values, if they may be in one of its extra fields.
// `numbers_in` gives how many numbers a field has in a record, which is zero for text.
absl::Status CheckNoColumnIsMisnamed(const std::vector<std::string>& names, const FieldMap& map,
                                     const TableSpec& table,
                                     const std::function<int64_t(int)>& numbers_in);

// `name`, with as many '_' in front as it takes to differ from every column.
std::string UnusedName(std::string name, const TableSpec& table);

// Whether MapFields looks for a field of this name.
bool IsExpectedName(absl::string_view name, const TableSpec& table, const RecordOptions& options);

}  // namespace hashery::formats
