#include "client/formats/records.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "client/formats/arrays/array_archive.h"
#include "client/formats/arrays/npy.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/tables/record_sources.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr int64_t kBatchBytes = int64_t{64} << 20;

absl::StatusOr<OpenedRecords> OpenSource(const std::string& path, const InputFile& opened,
                                         FileFormat format, const TableSpec& table,
                                         const RecordOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(auto file, opened.Duplicate());
  if (format == FileFormat::kText) return OpenCsvRecords(std::move(file), table, options);
  if (!options.key_column.empty()) {
    return InvalidArgument("it holds only keys, with no column ", Quoted(options.key_column),
                           "; leave out --key-column");
  }
  const TensorType raw_key{RawIntegerType(Extension(path)).value_or(table.key.dtype),
                           table.key.shape};
  HASHERY_ASSIGN_OR_RETURN(ArrayReader keys, format == FileFormat::kNpy
                                                 ? OpenNpy(std::move(file))
                                                 : ArrayReader::OpenRaw(std::move(file), raw_key));
  return OpenKeyArray(std::move(keys), table);
}

int64_t Bytes(const Records& records) {
  size_t bytes = records.keys.data.size() + (records.rows ? records.rows->data.size() : 0);
  for (const Records::Column& column : records.columns) bytes += column.values.data.size();
  return static_cast<int64_t>(bytes);
}

void Append(const Tensor& more, Tensor& all) {
  all.type.shape.front() += more.length();
  all.data += more.data;
}

}  // namespace

std::vector<ColumnView> Records::column_views() const {
  std::vector<ColumnView> views;
  views.reserve(columns.size());
  for (const Column& column : columns) views.push_back({column.name, column.values.view()});
  return views;
}

absl::StatusOr<RecordFile> RecordFile::Open(const std::string& path) {
  RecordFile file;
  file.path_ = path;
  const auto open = [&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(file.file_, InputFile::Open(path));
    HASHERY_ASSIGN_OR_RETURN(file.format_, DetectFormat(path, *file.file_));
    if (file.format_ == FileFormat::kNpz) {
      HASHERY_ASSIGN_OR_RETURN(file.archive_, OpenNpz(*file.file_));
    } else if (file.format_ == FileFormat::kSafetensors) {
      HASHERY_ASSIGN_OR_RETURN(file.archive_, OpenSafetensors(*file.file_));
    } else if (file.format_ == FileFormat::kParquet || file.format_ == FileFormat::kArrow) {
      return InvalidArgument("got a Parquet or Arrow file, expected .csv, .npz or .safetensors; ",
                             "Python reads it: table.insert(", PythonToRead(file.format_),
                             ", key=\"id\")");
    } else if (file.format_ == FileFormat::kUnsupported) {
      return InvalidArgument("got the extension ", Quoted(Extension(path)),
                             ", expected .csv, .tsv, .txt, .npy, .npz, .safetensors, or raw keys ",
                             "as .bin, .i8 to .i64 or .u8 to .u64");
    }
    return absl::OkStatus();
  };
  HASHERY_RETURN_IF_ERROR(WithContext(open(), DisplayName(path)));
  return file;
}

absl::StatusOr<std::optional<TableDefinition>> RecordFile::StoredDefinition() const {
  return WithContext(FromMetadata(archive_ ? archive_->metadata : Metadata()), DisplayName(path_));
}

absl::StatusOr<std::optional<TableSpec>> RecordFile::InferTable(
    const RecordOptions& options) const {
  std::optional<TableSpec> table;
  if (!archive_) return table;
  HASHERY_ASSIGN_OR_RETURN(table,
                           WithContext(InferArchiveTable(*archive_, options), DisplayName(path_)));
  return table;
}

absl::StatusOr<RecordReader> RecordReader::Open(const std::string& path, const TableSpec& table,
                                                const RecordOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(const RecordFile file, RecordFile::Open(path));
  return Open(file, table, options);
}

absl::StatusOr<RecordReader> RecordReader::Open(const RecordFile& file, const TableSpec& table,
                                                const RecordOptions& options) {
  HASHERY_RETURN_IF_ERROR(table.Validate());
  RecordReader reader;
  reader.display_name_ = DisplayName(file.path_);
  if (table.string_keys) {
    HASHERY_ASSIGN_OR_RETURN(const auto stored, file.StoredDefinition());
    if (stored && !stored->spec.string_keys) {
      return InvalidArgument(reader.display_name_, ": got an export with the key ",
                             stored->spec.key.ToString(), ", expected strings, like the table's");
    }
  }
  HASHERY_ASSIGN_OR_RETURN(
      OpenedRecords opened,
      WithContext(file.archive_ ? OpenArchiveRecords(*file.archive_, table, options)
                                : OpenSource(file.path_, *file.file_, file.format_, table, options),
                  reader.display_name_));
  reader.source_ = std::move(opened.source);
  for (const std::string& note : opened.notes) {
    reader.notes_.push_back(absl::StrCat(reader.display_name_, ": ", note));
  }
  return reader;
}

absl::StatusOr<RecordReader> RecordReader::OfKeys(const std::vector<std::string>& keys,
                                                  const TableSpec& table, RecordOptions options) {
  options.key_column = "--key";
  options.no_header = false;
  std::string text = options.key_column;
  for (const std::string& key : keys) {
    absl::StrAppend(&text, "\n\"", absl::StrReplaceAll(key, {{"\"", "\"\""}}), "\"");
  }
  RecordReader reader;
  reader.display_name_ = "the arguments";
  HASHERY_ASSIGN_OR_RETURN(
      OpenedRecords opened,
      OpenCsvRecords(std::make_unique<MemorySource<std::string>>(std::move(text)), table, options));
  reader.source_ = std::move(opened.source);
  return reader;
}

absl::StatusOr<Records> RecordReader::Next(int64_t limit) {
  if (limit < 1) return InvalidArgument("limit: got ", limit, ", expected at least 1");
  return WithContext(source_->Next(limit), display_name_);
}

absl::StatusOr<Records> RecordReader::ReadAll(
    int64_t byte_limit, const std::function<absl::Status(int64_t)>& progress) {
  HASHERY_ASSIGN_OR_RETURN(Records all, Next(1));
  if (all.size() == 0) return all;
  const int64_t batch_size = kBatchBytes / Bytes(all);
  while (Bytes(all) <= byte_limit) {
    if (progress) HASHERY_RETURN_IF_ERROR(progress(all.size()));
    HASHERY_ASSIGN_OR_RETURN(const Records batch, Next(batch_size));
    if (batch.size() == 0) return all;
    Append(batch.keys, all.keys);
    all.strings.insert(all.strings.end(), batch.strings.begin(), batch.strings.end());
    if (all.rows) Append(*batch.rows, *all.rows);
    for (size_t i = 0; i < all.columns.size(); ++i) {
      Append(batch.columns[i].values, all.columns[i].values);
    }
  }
  return ResourceExhausted(display_name_, ": its records take more than the limit of ",
                           FormatByteSize(byte_limit), "; split the file");
}

}  // namespace hashery::formats
