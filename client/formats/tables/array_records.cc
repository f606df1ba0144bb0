#include "client/formats/arrays/values.h"
#include "client/formats/tables/field_names.h"
#include "client/formats/tables/record_sources.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// Records made of one array for the keys and one for each column.
class ArrayRecords final : public RecordReader::Source {
 public:
  // The keys come first, and a later target with no name is the rows. `field` is how messages refer
  // to the array.
  absl::Status Add(ArrayReader reader, const ColumnSpec& target, std::string field) {
    const int64_t count = arrays_.empty() ? reader.length() : arrays_.front().reader.length();
    const TensorType expected = target.type.Times(count);
    const Shape& shape = reader.type().shape;
    const int64_t elements = target.type.elements();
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
      } else if (array.target.name.empty()) {
        records.rows = std::move(values);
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

absl::StatusOr<OpenedRecords> OpenArchiveRecords(const ArrayArchive& archive,
                                                 const TableSpec& table,
                                                 const RecordOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(FieldMap map,
                           MapFields(archive.names, FieldKind::kValue, table, options));
  const auto numbers_in = [&archive](int position) {
    const absl::StatusOr<ArrayReader> array = archive.open_array(position);
    return array.ok() ? EntryType(array->type()).elements() : 0;
  };
  if (!options.ignore_extra_fields) {
    HASHERY_RETURN_IF_ERROR(CheckNoColumnIsMisnamed(archive.names, map, table, numbers_in));
  }
  auto source = std::make_unique<ArrayRecords>();
  const auto add = [&](int position, const ColumnSpec& target) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(ArrayReader reader, archive.open_array(position));
    return source->Add(std::move(reader), target,
                       absl::StrCat("array ", Quoted(archive.names[position])));
  };
  HASHERY_RETURN_IF_ERROR(add(map.key.front(), {.type = table.key}));
  if (!map.rows.empty()) HASHERY_RETURN_IF_ERROR(add(map.rows.front(), {.type = {DType::kInt64}}));
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (!map.columns[i].empty()) HASHERY_RETURN_IF_ERROR(add(map.columns[i][0], table.columns[i]));
  }
  return OpenedRecords{std::move(source), std::move(map.notes)};
}

absl::StatusOr<TableSpec> InferArchiveTable(const ArrayArchive& archive, RecordOptions options) {
  options.rows = RowField::kRead;
  TableSpec table;
  HASHERY_ASSIGN_OR_RETURN(const FieldMap map,
                           MapFields(archive.names, FieldKind::kValue, table, options));
  for (int i = 0; i < std::ssize(archive.names); ++i) {
    if (map.rows == Fields{i}) continue;
    HASHERY_ASSIGN_OR_RETURN(const ArrayReader array, archive.open_array(i));
    if (map.key == Fields{i}) {
      table.key = EntryType(array.type());
    } else {
      table.columns.push_back({archive.names[i], EntryType(array.type())});
    }
  }
  HASHERY_RETURN_IF_ERROR(WithContext(table.Validate(), "its arrays make no table"));
  return table;
}

}  // namespace hashery::formats
