#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/bytes/output_file.h"
#include "client/formats/bytes/spool.h"
#include "client/formats/output.h"
#include "client/formats/tables/table_definition.h"

namespace hashery::formats {

// Writes a table's rows as they come, in memory that follows the batch and not the table. The file
// appears at Finish, whole, or not at all.
class TableWriter {
 public:
  // Hears how many of the arrays' bytes are in the file. An error from it stops the work.
  using Progress = std::function<absl::Status(int64_t done, int64_t total)>;

  // .safetensors, .npz or .csv, by the extension; "-" is CSV on standard output. Every error, here
  // and later, starts with the file's name.
  static absl::StatusOr<std::unique_ptr<TableWriter>> Create(const std::string& path,
                                                             const TableDefinition& definition,
                                                             const WriteOptions& options = {});
  ~TableWriter();

  // `batch` has every column, in the table's order. A row past end_row raises it.
  absl::Status Append(const RowBatchView& batch);
  absl::Status Finish(const Progress& progress = nullptr);

 private:
  TableWriter(const std::string& path, TableDefinition definition, const WriteOptions& options);
  absl::Status Start(const std::string& path);
  absl::Status Write(const RowBatchView& batch);
  absl::Status Assemble(const Progress& progress);

  std::string display_name_;
  std::string extension_;
  TableDefinition definition_;
  WriteOptions options_;
  std::vector<ColumnSpec> arrays_;  // The keys, the rows and then each column.
  std::unique_ptr<OutputFile> file_;
  // The binary formats store array after array and need the length first, which only the end of a
  // scan tells. Until then each array waits in a file of its own. CSV has none.
  std::vector<std::unique_ptr<Spool>> spools_;
  int64_t length_ = 0;
};

}  // namespace hashery::formats
