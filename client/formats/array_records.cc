#include "client/formats/field_names.h"
#include "client/formats/npz.h"
#include "client/formats/record_sources.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// Records made of one array for the keys and one for each column.
class ArrayRecords final : public RecordReader::Source {
 public:
  // The keys come first. `field` is how messages refer to the array.
  absl::Status Add(ArrayReader reader, const ColumnSpec& target, std::string field) {
    const int64_t count = arrays_.empty() ? reader.length() : arrays_.front().reader.length();
    const TensorType expected = target.type.Times(count);
    const Shape& shape = reader.type().shape;
    const int64_t elements = Elements(target.type);
    // A value may also come flattened.
    if (shape != expected.shape && shape != Shape{count, elements} &&
        !(elements == 1 && shape == Shape{count})) {
      return InvalidArgument(field, ": got ", reader.type().ToString(), ", expected ",
                             expected.ToString());
    }
    arrays_.push_back({std::move(reader), target, std::move(field)});
    return absl::OkStatus();
  }

  absl::StatusOr<Records> Next(int64_t limit) override {
    Records records;
    for (Array& array : arrays_) {
      const TensorType& type = array.target.type;
      HASHERY_ASSIGN_OR_RETURN(Tensor values,
                               WithContext(array.reader.Next(limit, type.dtype), array.field));
      values.type = type.Times(values.length());
      if (&array == arrays_.data()) {
        records.keys = std::move(values);
      } else {
        records.columns.push_back({array.target.name, std::move(values)});
      }
    }
    return records;
  }

 private:
  struct Array {
    ArrayReader reader;
    ColumnSpec target;
    std::string field;
  };

  std::vector<Array> arrays_;
};

}  // namespace

absl::StatusOr<OpenedRecords> OpenKeyArray(ArrayReader keys, const TableSpec& table) {
  auto source = std::make_unique<ArrayRecords>();
  HASHERY_RETURN_IF_ERROR(source->Add(std::move(keys), {.type = table.key}, "keys"));
  return OpenedRecords{.source = std::move(source)};
}

absl::StatusOr<OpenedRecords> OpenNpzRecords(const InputFile& file, const TableSpec& table,
                                             const RecordOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(const NpzArchive archive, NpzArchive::Open(file));
  HASHERY_ASSIGN_OR_RETURN(FieldMap map,
                           MapFields(archive.names(), FieldKind::kValue, table, options));
  auto source = std::make_unique<ArrayRecords>();
  const auto add = [&](int position, const ColumnSpec& target) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(ArrayReader reader, archive.OpenArray(position));
    return source->Add(std::move(reader), target,
                       absl::StrCat("array ", Quoted(archive.names()[position])));
  };
  HASHERY_RETURN_IF_ERROR(add(map.key.front(), {.type = table.key}));
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (!map.columns[i].empty()) HASHERY_RETURN_IF_ERROR(add(map.columns[i][0], table.columns[i]));
  }
  return OpenedRecords{std::move(source), std::move(map.notes)};
}

}  // namespace hashery::formats
