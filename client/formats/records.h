#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/table_spec.h"
#include "engine/core/tensor.h"

// Reads keys and values for a table from CSV, .npy, .npz and raw files. docs/cli.md gives the
// rules.

namespace hashery::formats {

struct RecordOptions {
  // The field or array that holds the key; for a vector key in CSV, also several, as in "x,y,z".
  std::string key_column;
  // Passes over the values, as for a find or an erase.
  bool keys_only = false;
};

// Keys, and the values of those columns that the file has, in exactly the table's types.
struct Records {
  struct Column {
    std::string name;
    Tensor values;
  };

  Tensor keys;
  std::vector<Column> columns;

  int64_t size() const { return keys.length(); }
  std::vector<ColumnView> column_views() const;
};

// Hands out a file's records in batches. Its memory follows the batch, not the file. A fault can
// show as late as the end, so read everything before acting on a file that must apply wholly.
class RecordReader {
 public:
  // "-" is standard input. Every error, here and later, starts with the file's name.
  static absl::StatusOr<RecordReader> Open(const std::string& path, const TableSpec& table,
                                           const RecordOptions& options = {});

  // One file format.
  class Source {
   public:
    virtual ~Source() = default;
    virtual absl::StatusOr<Records> Next(int64_t limit) = 0;
  };

  // The next `limit` records or fewer. At the end there are none.
  absl::StatusOr<Records> Next(int64_t limit);
  // All the records that are left, or kResourceExhausted once they pass `byte_limit`.
  absl::StatusOr<Records> ReadAll(int64_t byte_limit);

  // What a user should know of how the file was understood, such as a field that was ignored.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  RecordReader() = default;

  std::string display_name_;
  std::unique_ptr<Source> source_;
  std::vector<std::string> notes_;
};

}  // namespace hashery::formats
