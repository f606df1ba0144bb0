#include <numeric>

#include "client/formats/csv_reader.h"
#include "client/formats/field_names.h"
#include "client/formats/record_sources.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

class CsvRecords final : public RecordReader::Source {
 public:
  CsvRecords(CsvReader reader, TableSpec table, FieldMap map)
      : reader_(std::move(reader)), table_(std::move(table)), map_(std::move(map)) {}

  absl::StatusOr<Records> Next(int64_t limit) override {
    Records records{.keys = {table_.key.Times(0)}};
    std::vector<size_t> positions;
    for (size_t i = 0; i < table_.columns.size(); ++i) {
      if (map_.columns[i].empty()) continue;
      positions.push_back(i);
      records.columns.push_back({table_.columns[i].name, {table_.columns[i].type.Times(0)}});
    }
    while (records.size() < limit) {
      HASHERY_ASSIGN_OR_RETURN(const bool more, reader_.Next());
      if (!more) break;
      HASHERY_RETURN_IF_ERROR(Append(map_.key, table_.key, records.keys));
      for (size_t i = 0; i < positions.size(); ++i) {
        HASHERY_RETURN_IF_ERROR(Append(map_.columns[positions[i]],
                                       table_.columns[positions[i]].type,
                                       records.columns[i].values));
      }
    }
    return records;
  }

 private:
  absl::Status Append(const Fields& fields, const TensorType& type, Tensor& values) {
    const int64_t per_field = Elements(type) / std::ssize(fields);
    size_t offset = values.data.size();
    values.data.resize(offset + type.bytes());
    ++values.type.shape.front();
    for (const int field : fields) {
      HASHERY_RETURN_IF_ERROR(
          reader_.ReadField(field, type.dtype, per_field, &values.data[offset]));
      offset += ByteWidth(type.dtype);
    }
    return absl::OkStatus();
  }

  CsvReader reader_;
  TableSpec table_;
  FieldMap map_;
};

// With no header, a record is the key, or the key and then every column in the table's order.
absl::StatusOr<FieldMap> MapByPosition(const CsvReader& reader, const TableSpec& table,
                                       const RecordOptions& options) {
  int next = 0;
  const auto take = [&](const TensorType& type) {
    Fields fields(Elements(type));
    std::iota(fields.begin(), fields.end(), next);
    next += static_cast<int>(fields.size());
    return fields;
  };
  FieldMap map{.key = take(table.key)};
  for (const ColumnSpec& column : table.columns) map.columns.push_back(take(column.type));
  const bool has_values = reader.width() == next;

  if (reader.width() != 0 && !options.key_column.empty()) {
    return InvalidArgument("it has no header line to find ", ColumnField(options.key_column),
                           " in; add one, or leave out --key-column");
  }
  if (reader.width() != 0 && !has_values && reader.width() != std::ssize(map.key)) {
    return InvalidArgument(
        "line ", reader.first_record().number, ": got ", reader.width(), " fields, expected ",
        map.key.size(), " for the key",
        table.columns.empty() ? "" : absl::StrCat(" or ", next, " for the key and every column"),
        "; a header line can name the fields");
  }
  if (options.keys_only || !has_values) map.columns.assign(table.columns.size(), {});
  return map;
}

}  // namespace

absl::StatusOr<OpenedRecords> OpenCsvRecords(std::unique_ptr<ByteSource> file,
                                             const TableSpec& table, const RecordOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(CsvReader reader,
                           CsvReader::Open(std::move(file), [&](absl::string_view name) {
                             return IsExpectedName(name, table, options);
                           }));
  HASHERY_ASSIGN_OR_RETURN(
      FieldMap map, reader.header().empty()
                        ? MapByPosition(reader, table, options)
                        : MapFields(reader.header(), FieldKind::kElementOrValue, table, options));
  OpenedRecords opened{.notes = reader.notes()};
  // A lone word above a list of keys could as well be a bad key.
  if (reader.header().size() == 1 && !IsExpectedName(reader.header()[0], table, options)) {
    opened.notes.push_back(absl::StrCat("took ", Quoted(reader.header()[0]), " for the header"));
  }
  opened.notes.insert(opened.notes.end(), map.notes.begin(), map.notes.end());
  opened.source = std::make_unique<CsvRecords>(std::move(reader), table, std::move(map));
  return opened;
}

}  // namespace hashery::formats
