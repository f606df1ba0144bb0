#include "client/formats/tables/csv_string_keys.h"

#include <iconv.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/formats/tables/field_names.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

bool IsUtf8(const std::string& text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return true;
  thread_local const std::unique_ptr<void, int (*)(iconv_t)> check(iconv_open("UTF-8", "UTF-8"),
                                                                   iconv_close);
  std::string copy = text, result = text;
  char *in = copy.data(), *out = result.data();
  size_t in_bytes = copy.size(), out_bytes = result.size();
  return iconv(check.get(), &in, &in_bytes, &out, &out_bytes) == 0;
}

// As in "apple 0.5 1.5", for a table whose columns take two numbers.
bool CouldBeKeyAndValues(const CsvLine& line, const TableSpec& table, const char* separators) {
  int64_t values = 0;
  for (const ColumnSpec& column : table.columns) values += column.type.elements();
  if (values == 0 || line.width() != 1 || line.spellings[0] == Spelling::kQuoted) return false;
  const std::vector<absl::string_view> words =
      absl::StrSplit(line.fields[0], absl::ByAnyChar(separators), absl::SkipEmpty());
  return std::ssize(words) > values && std::all_of(words.end() - values, words.end(), IsNumber);
}

}  // namespace

std::string KeyHashName(const TableSpec& table) { return UnusedName("key_hash", table); }

absl::Status ChooseStringKeyHeader(CsvReader& reader, const TableSpec& table,
                                   const RecordOptions& options, bool has_values,
                                   std::vector<std::string>& notes) {
  if (reader.sample().empty()) return absl::OkStatus();
  const CsvLine& first = reader.first_record();
  const std::span<const CsvLine> rest = reader.sample().subspan(1);
  const auto has_spaces = [&](const CsvLine& line) {
    return CouldBeKeyAndValues(line, table, " ");
  };
  const auto has_delimiter = [&](const CsvLine& line) {
    return CouldBeKeyAndValues(line, table, "\t;|");
  };
  // The first line decides the delimiter, so under a title each whole line would be a key.
  if (first.width() == 1 && !options.no_header &&
      !IsExpectedName(first.fields[0], table, options) && !rest.empty() &&
      has_delimiter(rest.back())) {
    return InvalidArgument(
        "line ", rest.back().number, " could be a key and then values, but line ", first.number,
        " has one field; remove any title above the header, or ", "put the keys in quotes");
  }
  if (!options.keys_only &&
      std::ranges::all_of(rest.empty() ? reader.sample() : rest, has_spaces)) {
    return InvalidArgument("its lines could be keys with spaces, or keys and then values; put the ",
                           "keys in quotes, or separate the values with commas or tabs");
  }
  if (options.no_header) return absl::OkStatus();
  if (!options.key_column.empty() || !has_values) return reader.TakeFirstRecordAsHeader();

  const std::string& word = first.fields[0];
  // A word such as "id7" names only an element of a vector, and so is no header here.
  const bool is_name = word == KeyHashName(table) || (IsExpectedName(word, TableSpec(), options) &&
                                                      !absl::ascii_isdigit(word.back()));
  if (is_name && first.width() == 1) {
    notes.push_back(
        absl::StrCat("took ", Quoted(word), " for the header; if it is a key, pass --no-header"));
    return reader.TakeFirstRecordAsHeader();
  }
  // pandas heads the values of a bare array with 0, 1, 2.
  const bool could_be_numbering =
      first.width() > 1 && first.fields[1] == "0" && HoldsFloats(rest, 1);
  if (is_name || could_be_numbering) {
    return InvalidArgument("line ", first.number, " could be a record or the header; pass ",
                           "--no-header for a record, or name the keys' field with --key-column");
  }
  if (!rest.empty()) {
    notes.push_back(absl::StrCat("took ", Quoted(word), " for a key; if it is the header, name it ",
                                 "with --key-column, and if not, --no-header says so"));
  }
  return absl::OkStatus();
}

absl::Status CheckStringKey(const CsvReader& reader, int field) {
  const std::string& text = reader.field(field);
  const Spelling spelling = reader.spelling(field);
  if (spelling == Spelling::kDoubtful) {
    return InvalidArgument("got ", Quoted(text), " with spaces around it or with only a part in ",
                           "quotes; put exactly the key in quotes, and double any quote inside it");
  }
  if (text.empty() && spelling == Spelling::kBare) {
    return InvalidArgument(
        "got an empty field, expected a key; --skip-blank-keys passes over such ",
        "lines, and \"\" is the empty string");
  }
  if (IsUtf8(text)) return absl::OkStatus();
  return InvalidArgument("got ", Quoted(text), ", which is not UTF-8; save the file as UTF-8");
}

}  // namespace hashery::formats
