#pragma once

#include <string>
#include <vector>

#include "client/formats/records.h"
#include "client/formats/text/csv_reader.h"

// String keys in text. Any word may be a key, so nothing passes for a title or a comment, and what
// could be read in two ways is refused. The reader must have been opened as `verbatim`.

namespace hashery::formats {

// The field under which the hashes themselves are written.
std::string KeyHashName(const TableSpec& table);

// Takes the first line for the header, or leaves it a record. `has_values` says whether each of its
// fields after the first holds numbers.
absl::Status ChooseStringKeyHeader(CsvReader& reader, const TableSpec& table,
                                   const RecordOptions& options, bool has_values,
                                   std::vector<std::string>& notes);

// Checks that a field of the present record spells one string beyond doubt.
absl::Status CheckStringKey(const CsvReader& reader, int field);

}  // namespace hashery::formats
