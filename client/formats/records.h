#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/tables/table_definition.h"
#include "engine/core/table_spec.h"
#include "engine/core/tensor.h"

// Reads keys and values for a table from CSV, .npy, .npz, safetensors and raw files. docs/files.md
// gives the rules.

namespace hashery::formats {

// What becomes of a field or array named "row" or "rows" that is no column of the table.
enum class RowField : uint8_t {
  kNone,  // It is a field like any other.
  kSkip,  // It holds row numbers, which are not wanted.
  kRead,  // It holds row numbers, which go in Records::rows.
};

struct RecordOptions {
  // The field or array that holds the key; for a vector key in CSV, also several, as in "x,y,z".
  std::string key_column;
  // Passes over the values, as for a find or an erase.
  bool keys_only = false;
  // Reads integer keys in text as hex. Keys of bytes are read as hex with or without this. For
  // string keys, it says that the text holds their hashes.
  bool hex = false;
  // Takes the first line of text for a record, whatever it looks like.
  bool no_header = false;
  // Fills in Records::strings.
  bool keep_strings = false;
  // Passes over the lines of text whose key is empty, which are otherwise an error.
  bool skip_blank_keys = false;
  // Lets a column go without values even where a field that matches no column could hold them.
  bool ignore_extra_fields = false;
  RowField rows = RowField::kNone;
};

// Keys, and the values of those columns that the file has, in exactly the table's types.
struct Records {
  struct Column {
    std::string name;
    Tensor values;
  };

  Tensor keys;
  std::vector<Column> columns;
  std::optional<Tensor> rows;  // int64[n]
  // What the keys are the hashes of, if that is asked for and the file says.
  std::vector<std::string> strings;

  int64_t size() const { return keys.length(); }
  std::vector<ColumnView> column_views() const;
};

// An open file of records. It can be read more than once, by one reader at a time, even if it is
// a pipe.
class RecordFile {
 public:
  // "-" is standard input.
  static absl::StatusOr<RecordFile> Open(const std::string& path);

  // What an export stored, or nothing for any other file.
  absl::StatusOr<std::optional<TableDefinition>> StoredDefinition() const;
  // A table with the types of the arrays in a .npz or safetensors file; nothing for other formats.
  absl::StatusOr<std::optional<TableSpec>> InferTable(const RecordOptions& options = {}) const;

 private:
  friend class RecordReader;
  RecordFile() = default;

  std::string path_;
  std::unique_ptr<InputFile> file_;
  FileFormat format_ = FileFormat::kUnsupported;
  std::optional<ArrayArchive> archive_;
};

// Hands out a file's records in batches. Its memory follows the batch, not the file. A fault can
// show as late as the end, so read everything before acting on a file that must apply wholly.
class RecordReader {
 public:
  // "-" is standard input. Every error, here and later, starts with the file's name.
  static absl::StatusOr<RecordReader> Open(const std::string& path, const TableSpec& table,
                                           const RecordOptions& options = {});
  static absl::StatusOr<RecordReader> Open(const RecordFile& file, const TableSpec& table,
                                           const RecordOptions& options = {});

  // Keys that are each spelled as in a field of text.
  static absl::StatusOr<RecordReader> OfKeys(const std::vector<std::string>& keys,
                                             const TableSpec& table, RecordOptions options);

  // One file format.
  class Source {
   public:
    virtual ~Source() = default;
    virtual absl::StatusOr<Records> Next(int64_t limit) = 0;
    virtual int64_t blank_keys() const { return 0; }
  };

  // The next `limit` records or fewer. At the end there are none.
  absl::StatusOr<Records> Next(int64_t limit);
  // All the records that are left, or kResourceExhausted once they pass `byte_limit`.
  // `progress` hears how many have been read, and an error from it stops the reading.
  absl::StatusOr<Records> ReadAll(int64_t byte_limit,
                                  const std::function<absl::Status(int64_t)>& progress = nullptr);

  // What a user should know of how the file was understood, such as a field that was ignored.
  const std::vector<std::string>& notes() const { return notes_; }
  // The lines that skip_blank_keys has passed over so far.
  int64_t blank_keys() const { return source_->blank_keys(); }

 private:
  RecordReader() = default;

  std::string display_name_;
  std::unique_ptr<Source> source_;
  std::vector<std::string> notes_;
};

}  // namespace hashery::formats
