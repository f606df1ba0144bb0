#include "client/formats/table_writer.h"

#include <algorithm>
#include <cstring>

#include "client/formats/arrays/array_archive.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/tables/csv_string_keys.h"
#include "client/formats/tables/field_names.h"
#include "client/formats/text/csv_writer.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {

TableWriter::TableWriter(const std::string& path, TableDefinition definition,
                         const WriteOptions& options)
    : display_name_(OutputName(path)),
      extension_(path == "-" ? ".csv" : Extension(path)),
      definition_(std::move(definition)),
      options_(options) {}

TableWriter::~TableWriter() = default;

absl::StatusOr<std::unique_ptr<TableWriter>> TableWriter::Create(const std::string& path,
                                                                 const TableDefinition& definition,
                                                                 const WriteOptions& options) {
  std::unique_ptr<TableWriter> writer(new TableWriter(path, definition, options));
  HASHERY_RETURN_IF_ERROR(WithContext(writer->Start(path), writer->display_name_));
  return writer;
}

absl::Status TableWriter::Append(const RowBatchView& batch) {
  return WithContext(Write(batch), display_name_);
}

absl::Status TableWriter::Finish(const Progress& progress) {
  if (!spools_.empty()) HASHERY_RETURN_IF_ERROR(WithContext(Assemble(progress), display_name_));
  return WithContext(file_->Commit(), display_name_);
}

absl::Status TableWriter::Start(const std::string& path) {
  const TableSpec& spec = definition_.spec;
  HASHERY_RETURN_IF_ERROR(definition_.Validate());
  const bool is_csv = extension_ == ".csv";
  if (!is_csv && extension_ != ".npz" && extension_ != ".safetensors") {
    return InvalidArgument("got the extension ", Quoted(extension_),
                           ", expected .safetensors, .npz or .csv");
  }
  if (extension_ == ".safetensors" && spec.FindColumn(kSafetensorsMetadataName).ok()) {
    return InvalidArgument(ColumnField(kSafetensorsMetadataName),
                           ": safetensors reserves that name; use .npz or .csv");
  }
  arrays_ = {{UnusedName(is_csv ? "key" : "keys", spec), spec.key},
             {UnusedName(is_csv ? "row" : "rows", spec), {DType::kInt64}}};
  if (is_csv && spec.string_keys) {
    arrays_.front().name = KeyHashName(spec);
    options_.hex = true;
  }
  arrays_.insert(arrays_.end(), spec.columns.begin(), spec.columns.end());
  HASHERY_ASSIGN_OR_RETURN(file_, OutputFile::Create(path));
  if (is_csv) {
    std::vector<ColumnView> empty;
    for (const ColumnSpec& array : arrays_) empty.push_back({array.name, {array.type.Times(0)}});
    return WriteCsvHeader(*file_, empty, options_.hex);
  }
  while (spools_.size() < arrays_.size()) {
    HASHERY_ASSIGN_OR_RETURN(spools_.emplace_back(), Spool::CreateBeside(path));
  }
  return absl::OkStatus();
}

absl::Status TableWriter::Write(const RowBatchView& batch) {
  std::vector<ColumnView> given = {{arrays_[0].name, batch.keys}, {arrays_[1].name, batch.rows}};
  given.insert(given.end(), batch.columns.begin(), batch.columns.end());
  const int64_t count = batch.rows.length();
  const auto fits = [count](const ColumnView& array, const ColumnSpec& expected) {
    return array.name == expected.name && array.values.ValidateListOf(expected.type).ok() &&
           array.values.length() == count;
  };
  if (!std::ranges::equal(given, arrays_, fits)) {
    return InvalidArgument("got rows of another table, expected ",
                           definition_.spec.SchemaToString());
  }
  for (int64_t i = 0; i < count; ++i) {
    int64_t row = 0;
    std::memcpy(&row, &batch.rows.data[i * sizeof(row)], sizeof(row));
    definition_.end_row = std::max(definition_.end_row, row + 1);
  }
  length_ += count;
  if (spools_.empty()) return WriteCsvRecords(*file_, given, options_.hex);
  for (size_t i = 0; i < given.size(); ++i) {
    HASHERY_RETURN_IF_ERROR(spools_[i]->Append(given[i].values.data));
  }
  return absl::OkStatus();
}

absl::Status TableWriter::Assemble(const Progress& progress) {
  int64_t done = 0;
  int64_t total = 0;
  std::vector<ArraySource> sources;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    sources.push_back({arrays_[i].name, arrays_[i].type.Times(length_), spools_[i].get()});
    total += spools_[i]->size();
    spools_[i]->OnRead([&](int64_t bytes) {
      done += bytes;
      return progress ? progress(done, total) : absl::OkStatus();
    });
  }
  const Metadata metadata = ToMetadata(definition_);
  return extension_ == ".npz" ? WriteNpz(*file_, sources, metadata)
                              : WriteSafetensors(*file_, sources, metadata);
}

}  // namespace hashery::formats
