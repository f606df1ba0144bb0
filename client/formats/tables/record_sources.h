#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/formats/arrays/array_reader.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/records.h"

// The formats behind RecordReader.

namespace hashery::formats {

struct OpenedRecords {
  std::unique_ptr<RecordReader::Source> source;
  std::vector<std::string> notes;
};

absl::StatusOr<OpenedRecords> OpenCsvRecords(std::unique_ptr<ByteSource> file,
                                             const TableSpec& table, RecordOptions options);
absl::StatusOr<OpenedRecords> OpenArchiveRecords(const ArrayArchive& archive,
                                                 const TableSpec& table,
                                                 const RecordOptions& options);
absl::StatusOr<OpenedRecords> OpenKeyArray(ArrayReader keys, const TableSpec& table);
absl::StatusOr<TableSpec> InferArchiveTable(const ArrayArchive& archive, RecordOptions options);

}  // namespace hashery::formats
