#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/formats/arrays/values.h"
#include "client/formats/string_keys.h"
#include "client/formats/tables/csv_string_keys.h"
#include "client/formats/tables/field_names.h"
#include "client/formats/tables/record_sources.h"
#include "client/formats/text/csv_reader.h"
#include "client/formats/text/hex_keys.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

absl::Status WithAdvice(const absl::Status& status, absl::string_view advice) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(status.message(), "; ", advice)};
}

bool HasTextKeys(const TableSpec& table, const RecordOptions& options) {
  return table.string_keys && !options.hex;
}

// Whether a field has all of a key's bytes as one run of hex digits.
bool SpellsByteKey(absl::string_view text, const TensorType& key) {
  return IsByteKey(key) && std::ssize(HexDigits(text)) == 2 * key.bytes();
}

class CsvRecords final : public RecordReader::Source {
 public:
  CsvRecords(CsvReader reader, TableSpec table, FieldMap map, RecordOptions options)
      : reader_(std::move(reader)),
        table_(std::move(table)),
        map_(std::move(map)),
        options_(std::move(options)) {}

  int64_t blank_keys() const override { return blank_keys_; }

  absl::StatusOr<Records> Next(int64_t limit) override {
    Records records{.keys = {table_.key.Times(0)}};
    if (!map_.rows.empty()) records.rows = Tensor{{DType::kInt64, {0}}};
    std::vector<size_t> positions;
    for (size_t i = 0; i < table_.columns.size(); ++i) {
      if (map_.columns[i].empty()) continue;
      positions.push_back(i);
      records.columns.push_back({table_.columns[i].name, {table_.columns[i].type.Times(0)}});
    }
    while (records.size() < limit) {
      HASHERY_ASSIGN_OR_RETURN(const bool more, reader_.Next());
      if (!more) break;
      if (options_.skip_blank_keys && KeyIsBlank()) {
        ++blank_keys_;
        continue;
      }
      HASHERY_RETURN_IF_ERROR(HasTextKeys(table_, options_) ? AppendString(records)
                                                            : AppendKey(records.keys));
      if (records.rows) {
        HASHERY_RETURN_IF_ERROR(WithAdvice(Append(map_.rows, {DType::kInt64}, *records.rows),
                                           "--renumber leaves the file's rows out"));
      }
      for (size_t i = 0; i < positions.size(); ++i) {
        HASHERY_RETURN_IF_ERROR(Append(map_.columns[positions[i]],
                                       table_.columns[positions[i]].type,
                                       records.columns[i].values));
      }
    }
    return records;
  }

 private:
  bool KeyIsBlank() const {
    if (HasTextKeys(table_, options_) && reader_.spelling(map_.key[0]) == Spelling::kQuoted)
      return false;
    return std::ranges::all_of(map_.key, [&](int field) { return reader_.field(field).empty(); });
  }

  absl::Status AppendString(Records& records) {
    const int field = map_.key[0];
    HASHERY_RETURN_IF_ERROR(reader_.AtField(field, CheckStringKey(reader_, field)));
    AppendStringKey(reader_.field(field), records.keys.data);
    ++records.keys.type.shape.front();
    if (options_.keep_strings) records.strings.push_back(reader_.field(field));
    return absl::OkStatus();
  }

  absl::Status AppendKey(Tensor& keys) {
    const TensorType& key = table_.key;
    const int64_t field_bytes = key.bytes() / std::ssize(map_.key);
    const bool is_whole = field_bytes > ByteWidth(key.dtype);
    size_t offset = keys.data.size();
    keys.data.resize(offset + key.bytes());
    ++keys.type.shape.front();
    for (const int field : map_.key) {
      const std::string& text = reader_.field(field);
      const std::span out(&keys.data[offset], field_bytes);
      offset += field_bytes;
      const bool is_hex =
          is_whole ? IsByteKey(key) && text.find_first_of(", ") == std::string::npos : options_.hex;
      if (is_whole && options_.hex && !IsByteKey(key)) {
        return reader_.AtField(field, InvalidArgument("--hex needs a field for each of the key's ",
                                                      key.elements(), " integers"));
      }
      const absl::Status status =
          is_hex ? reader_.AtField(field, ParseHex(text, key.dtype, out))
                 : reader_.ReadField(field, key.dtype, is_whole ? key.elements() : 1, out.data());
      if (status.ok()) continue;
      if (KeyIsBlank()) return WithAdvice(status, "--skip-blank-keys passes over such lines");
      return is_hex || HexDigits(text).empty() || std::ranges::all_of(text, absl::ascii_isdigit)
                 ? status
                 : WithAdvice(status, "if the keys are hex, pass --hex");
    }
    return absl::OkStatus();
  }

  absl::Status Append(const Fields& fields, const TensorType& type, Tensor& values) {
    const int64_t per_field = type.elements() / std::ssize(fields);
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
  RecordOptions options_;
  int64_t blank_keys_ = 0;
};

// With no header, a record is the key, or the key and then every column in the table's order.
absl::StatusOr<FieldMap> MapByPosition(const CsvReader& reader, const TableSpec& table,
                                       const RecordOptions& options) {
  int next = 0;
  const auto take = [&](const TensorType& type) {
    Fields fields(type.elements());
    std::iota(fields.begin(), fields.end(), next);
    next += static_cast<int>(fields.size());
    return fields;
  };
  const std::vector<std::string>& first = reader.first_record().fields;
  const bool key_is_whole =
      table.string_keys || (!first.empty() && IsByteKey(table.key) &&
                            (reader.width() == 1 || SpellsByteKey(first[0], table.key)));
  FieldMap map{.key = take(key_is_whole ? TensorType() : table.key)};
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

// pandas heads the columns of a bare array with 0, 1, 2, and leaves its index without a name.
absl::Status CheckNumberedLine(const CsvReader& reader, const RecordOptions& options,
                               const TableSpec& table, std::vector<std::string>& notes) {
  const std::vector<std::string>& header = reader.header();
  if (header.size() > 1 && header[0].empty() && header[1] == "0" && !table.columns.empty() &&
      options.key_column.empty()) {
    return InvalidArgument("its first field has no name; name it \"key\" if it holds the keys, as ",
                           "pandas does with index_label=\"key\", or pass --key-column 0");
  }
  if (!header.empty() || options.no_header || reader.sample().size() < 2 ||
      !IsNumbering(reader.first_record())) {
    return absl::OkStatus();
  }
  const int64_t line = reader.first_record().number;
  for (int field = 0; field < reader.width(); ++field) {
    if (!HoldsFloats(reader.sample().subspan(1), field)) continue;
    return InvalidArgument(
        "line ", line, " could be a record, or the header that pandas writes; ",
        "pass --key-column 0 for a header, or put a line of names above a record");
  }
  notes.push_back(absl::StrCat("took line ", line,
                               " for a record; if it is the header that pandas ",
                               "writes, pass --key-column 0"));
  return absl::OkStatus();
}

// How many numbers a field has in the first record.
int64_t NumbersIn(const CsvReader& reader, int position) {
  const std::vector<std::string>& first = reader.first_record().fields;
  if (position >= std::ssize(first)) return 0;
  const std::string& text = first[position];
  if (text.empty() || IsNumber(text) || absl::EqualsIgnoreCase(text, "true") ||
      absl::EqualsIgnoreCase(text, "false")) {
    return 1;
  }
  const std::vector<absl::string_view> values = SplitList(text);
  return std::ranges::all_of(values, IsNumber) ? std::ssize(values) : 0;
}

// Settles the header, and turns to hex if it says that the file holds hashes.
absl::Status FindStringKeys(CsvReader& reader, const TableSpec& table, RecordOptions& options,
                            std::vector<std::string>& notes) {
  bool has_values = true;
  for (int field = 1; field < reader.width(); ++field) has_values &= NumbersIn(reader, field) > 0;
  HASHERY_RETURN_IF_ERROR(ChooseStringKeyHeader(reader, table, options, has_values, notes));
  const std::string hash_name = KeyHashName(table);
  if (options.key_column.empty() && std::ranges::count(reader.header(), hash_name) > 0) {
    options.key_column = hash_name;
  }
  options.hex = options.key_column == hash_name;
  return absl::OkStatus();
}

// Says how the first key was read, where it could mean something else.
void NoteDoubtfulKey(const CsvReader& reader, int position, DType dtype, bool hex,
                     std::vector<std::string>& notes) {
  const std::vector<std::string>& first = reader.first_record().fields;
  if (position >= std::ssize(first) || first[position].empty()) return;
  const std::string& text = first[position];
  if (hex && reader.header().empty() && text.size() <= kLongestHexName &&
      absl::ascii_isalpha(text[0])) {
    notes.push_back(absl::StrCat("took ", Quoted(text), " for a key; if it is the header, name it ",
                                 "with --key-column"));
  }
  if (!hex && dtype != DType::kUint8 && text[0] == '0' &&
      std::ssize(text) == 2 * ByteWidth(dtype) && std::ranges::all_of(text, absl::ascii_isdigit)) {
    notes.push_back(absl::StrCat("took ", Quoted(text), " for decimal; if it is hex, pass --hex"));
  }
}

}  // namespace

absl::StatusOr<OpenedRecords> OpenCsvRecords(std::unique_ptr<ByteSource> file,
                                             const TableSpec& table, RecordOptions options) {
  const auto is_expected = [&](absl::string_view name) {
    return IsExpectedName(name, table, options);
  };
  const CsvOptions rules{.is_expected_name = is_expected,
                         .hex_keys = options.hex || IsByteKey(table.key),
                         .no_header = options.no_header || HasTextKeys(table, options),
                         .verbatim = HasTextKeys(table, options)};
  HASHERY_ASSIGN_OR_RETURN(CsvReader reader, CsvReader::Open(std::move(file), rules));
  OpenedRecords opened{.notes = reader.notes()};
  if (rules.verbatim) HASHERY_RETURN_IF_ERROR(FindStringKeys(reader, table, options, opened.notes));
  HASHERY_RETURN_IF_ERROR(CheckNumberedLine(reader, options, table, opened.notes));
  HASHERY_ASSIGN_OR_RETURN(
      FieldMap map, reader.header().empty()
                        ? MapByPosition(reader, table, options)
                        : MapFields(reader.header(), FieldKind::kElementOrValue, table, options));
  if (!options.ignore_extra_fields) {
    HASHERY_RETURN_IF_ERROR(CheckNoColumnIsMisnamed(
        reader.header(), map, table, [&reader](int field) { return NumbersIn(reader, field); }));
  }
  // A lone word above a list of keys could as well be a bad key.
  if (reader.header().size() == 1 && !IsExpectedName(reader.header()[0], table, options)) {
    opened.notes.push_back(absl::StrCat("took ", Quoted(reader.header()[0]), " for the header"));
  }
  NoteDoubtfulKey(reader, map.key.front(), table.key.dtype, options.hex, opened.notes);
  opened.notes.insert(opened.notes.end(), map.notes.begin(), map.notes.end());
  opened.source = std::make_unique<CsvRecords>(std::move(reader), table, std::move(map), options);
  return opened;
}

}  // namespace hashery::formats
