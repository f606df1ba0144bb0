#include "client/formats/text/csv_reader.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/text/hex_keys.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

using Lines = std::vector<CsvLine>;

constexpr size_t kSampleLines = 64;

bool HasExpectedName(const CsvLine& line, const CsvOptions& options) {
  return std::any_of(line.fields.begin(), line.fields.end(), options.is_expected_name);
}

CsvDialect DialectOf(const CsvOptions& options) {
  if (options.verbatim) return CsvDialect::kVerbatim;
  return options.is_trajectory ? CsvDialect::kBareComments : CsvDialect::kUsual;
}

std::vector<std::string> WordsOf(const CsvLine& comment) {
  const std::string text = absl::StrJoin(comment.fields, " ");
  std::vector<std::string> words = absl::StrSplit(text.substr(text.rfind(':') + 1),
                                                  absl::ByAnyChar(" \t,;|"), absl::SkipEmpty());
  std::erase_if(words, [](const std::string& word) {
    return absl::StrContains("[(", word.front()) && absl::StrContains("])", word.back());
  });
  for (std::string& word : words) {
    word.erase(0, word.find_first_not_of("[("));
    if (word.find_first_of("[(") == std::string::npos) word.erase(word.find_last_not_of("]).") + 1);
  }
  return words;
}

// Stops at an error, which comes up again when the file is read.
Lines Sample(ByteSource& source, char delimiter, const CsvOptions& options) {
  CsvSplitter splitter(source, delimiter, DialectOf(options));
  Lines lines;
  for (CsvLine line; lines.size() < kSampleLines && splitter.Next(line).value_or(false);) {
    // A long run of comments must not crowd out the data. Only its likeliest header is kept.
    if (!line.is_comment || lines.empty() || !lines.back().is_comment) {
      lines.push_back(line);
    } else if (HasExpectedName(line, options) || !HasExpectedName(lines.back(), options)) {
      lines.back() = line;
    }
  }
  return lines;
}

std::optional<int64_t> CountIn(const CsvLine& line) {
  int64_t count = 0;
  if (line.is_comment || line.width() != 1 || !absl::SimpleAtoi(line.fields[0], &count)) return {};
  return count;
}

// How well a delimiter fits: the numbers that it sets free in the lines of the commonest width,
// then that width. Zero if it does not split them.
std::pair<int64_t, size_t> Fit(ByteSource& source, char delimiter, const CsvOptions& options) {
  std::map<size_t, int> lines_by_width;
  std::map<size_t, int64_t> numbers_by_width;
  size_t commonest = 0;
  for (const CsvLine& line : Sample(source, delimiter, options)) {
    if (line.is_comment || (options.may_have_counts && CountIn(line))) continue;
    const size_t width = delimiter == ' ' ? line.width() : line.fields.size();
    // Free text may have any delimiter in it, but the first line has the true one.
    if (options.verbatim && lines_by_width.empty() && width == 1) break;
    numbers_by_width[width] += std::count_if(line.fields.begin(), line.fields.end(), IsNumber);
    const int seen = ++lines_by_width[width];
    if (seen >= lines_by_width[commonest]) commonest = width;
  }
  if (commonest <= 1) return {0, 0};
  return {numbers_by_width[commonest], commonest};
}

// As in "1,5 2,25 3": spaces split each line that has a comma into three or more numbers.
bool CommasAreDecimalMarks(ByteSource& source, const CsvOptions& options) {
  const auto has_comma = [](const std::string& field) { return absl::StrContains(field, ','); };
  return std::ranges::all_of(Sample(source, ' ', options), [&](const CsvLine& line) {
    return line.is_comment || std::ranges::none_of(line.fields, has_comma) ||
           (line.width() >= 3 &&
            std::all_of(line.fields.begin(), line.fields.begin() + line.width(), IsNumber));
  });
}

char ChooseDelimiter(ByteSource& source, const CsvOptions& options) {
  char best = ',';
  std::pair<int64_t, size_t> best_fit;
  for (const char delimiter : {'\t', ';', '|', ','}) {
    if (const auto fit = Fit(source, delimiter, options); fit > best_fit) {
      best = delimiter;
      best_fit = fit;
    }
  }
  if (options.verbatim) return best;
  // Spaces also turn up inside fields, so they come last.
  const bool may_be_spaces = best_fit.first == 0 || (options.is_trajectory && best == '\t') ||
                             (best == ',' && CommasAreDecimalMarks(source, options));
  return may_be_spaces && Fit(source, ' ', options).first > best_fit.first ? ' ' : best;
}

bool StartsLikeNumber(absl::string_view field) {
  const size_t start = field.find_first_not_of("+-.[(");
  return IsNumber(field) || (start < field.size() && absl::ascii_isdigit(field[start]));
}

// Anything that starts like a number is data, so that a mistyped one is reported and not skipped.
bool LooksLikeData(const CsvLine& line) {
  return !line.is_comment && std::ranges::any_of(line.fields, StartsLikeNumber);
}

// Above a single column, only this tells a header from a bad first value such as "n/a".
bool LooksLikeName(absl::string_view text) {
  for (const absl::string_view missing : {"na", "none", "null"}) {
    if (absl::EqualsIgnoreCase(text, missing)) return false;
  }
  return absl::ascii_isalpha(text.front()) && !IsNumber(text.substr(text.rfind(' ') + 1)) &&
         text.find_first_of("/#!?") == absl::string_view::npos;
}

// Removes the counts from the sample and returns the first, if the data starts with one.
std::optional<CsvLine> TakeCounts(Lines& lines) {
  const auto first = std::ranges::find_if(lines, LooksLikeData);
  if (first == lines.end() || !CountIn(*first)) return std::nullopt;
  const auto is_wide = [](const CsvLine& line) { return !line.is_comment && line.width() > 1; };
  const bool is_empty_cloud = first + 1 == lines.end() && CountIn(*first) == 0;
  if (!is_empty_cloud && std::none_of(first, lines.end(), is_wide)) return std::nullopt;
  CsvLine count = *first;
  std::erase_if(lines, [](const CsvLine& line) { return CountIn(line).has_value(); });
  return count;
}

// Whether the fields from `first` on are 0, 1, 2 and so on.
bool IsNumberingFrom(const CsvLine& line, int first) {
  for (int i = first; i < line.width(); ++i) {
    if (line.fields[i] != absl::StrCat(i - first)) return false;
  }
  return line.width() > 1;
}

// Positions in the sample.
struct Opening {
  std::optional<size_t> header;
  size_t first_record = 0;
};

Opening FindOpening(const Lines& lines, const CsvOptions& options) {
  const auto key_digits = [&options](const CsvLine& line) {
    return options.hex_keys && !line.is_comment ? HexDigits(line.fields.front()).size() : 0;
  };
  for (size_t i = 0; i < lines.size() && !IsNumber(lines[i].fields.front()); ++i) {
    if (key_digits(lines[i]) > kLongestHexName) break;
    if (lines[i].is_comment && i + 1 < lines.size() &&
        (!LooksLikeData(lines[i + 1]) || lines[i].width() != lines[i + 1].width())) {
      continue;
    }
    if (HasExpectedName(lines[i], options)) return {i, i + 1};
  }
  const auto is_data = [&](const CsvLine& line) {
    return LooksLikeData(line) || key_digits(line) > 0;
  };
  const size_t data = std::ranges::find_if(lines, is_data) - lines.begin();
  if (data == lines.size()) return data == 0 ? Opening{} : Opening{0, 1};
  // pandas' header, after the empty name of its index or with a number that was asked for.
  const CsvLine& top = lines[data];
  if (top.fields[0].empty() ? IsNumberingFrom(top, 1)
                            : IsNumbering(top) && HasExpectedName(top, options)) {
    return {data, data + 1};
  }
  if (data == 0) return {};
  // A title fills one field, even where a spreadsheet pads it with empty ones.
  const CsvLine& above = lines[data - 1];
  const int width = top.width();
  if (width == 1 && above.width() == 1 && !above.is_comment && !LooksLikeName(above.fields[0])) {
    return {};
  }
  if (above.is_comment ? above.width() == width : (above.width() > 1 || width == 1)) {
    return {data - 1, data};
  }
  return {std::nullopt, data};
}

}  // namespace

bool IsNumbering(const CsvLine& line) { return IsNumberingFrom(line, 0); }

bool HoldsFloats(std::span<const CsvLine> lines, int field) {
  return !lines.empty() && std::ranges::all_of(lines, [field](const CsvLine& line) {
    if (field >= std::ssize(line.fields)) return false;
    const std::string& text = line.fields[field];
    // pandas leaves a NaN empty.
    return text.empty() || (IsNumber(text) && text.find_first_of(".,eEnN") != std::string::npos);
  });
}

std::vector<absl::string_view> SplitList(absl::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar("[](){}, \n"), absl::SkipEmpty());
}

CsvReader::CsvReader(std::unique_ptr<ByteSource> source, char delimiter, const CsvOptions& options)
    : source_(std::move(source)),
      splitter_(*source_, delimiter, DialectOf(options)),
      numbers_(delimiter == ';' ? ',' : '.') {}

absl::StatusOr<CsvReader> CsvReader::Open(std::unique_ptr<ByteSource> source,
                                          const CsvOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(const std::string start, source->ReadUpTo(0, 4));
  if (start == kZipMagic) {
    return InvalidArgument("got a workbook or a zip archive, expected text; save it as CSV");
  }
  const char delimiter = ChooseDelimiter(*source, options);
  Lines lines = Sample(*source, delimiter, options);
  const bool is_whole_file = lines.size() < kSampleLines;
  const std::optional<CsvLine> count = options.may_have_counts ? TakeCounts(lines) : std::nullopt;
  const Opening opening = options.no_header ? Opening{} : FindOpening(lines, options);
  CsvReader reader(std::move(source), delimiter, options);

  for (size_t i = opening.first_record; i < lines.size(); ++i) {
    if (!lines[i].is_comment) reader.sample_.push_back(lines[i]);
  }
  reader.sample_is_whole_file_ = is_whole_file;
  reader.width_ = reader.first_record().width();
  if (opening.header) {
    reader.header_is_comment_ = lines[*opening.header].is_comment;
    reader.width_ = lines[*opening.header].width();
    reader.header_ = lines[*opening.header].fields;
    reader.header_.resize(reader.width_);
  }
  for (size_t i = 0; i < opening.first_record; ++i) {
    while (reader.line_.number < lines[i].number) {
      HASHERY_ASSIGN_OR_RETURN(const bool more, reader.splitter_.Next(reader.line_));
      if (!more) return InvalidArgument("the file changed while it was being read");
      if (!reader.line_.is_comment) continue;
      std::vector<std::string> words = WordsOf(reader.line_);
      if (std::ranges::any_of(words, options.is_expected_name)) reader.remark_ = std::move(words);
    }
    if (i == opening.header || lines[i].is_comment) continue;
    reader.notes_.push_back(absl::StrCat("skipped line ", lines[i].number,
                                         " as a title: ", Quoted(lines[i].fields.front())));
  }
  // Next comes to the first count itself, unless that was above the header.
  if (count) reader.count_ = Count();
  if (count && count->number < reader.line_.number) {
    reader.count_ = {count->number, *CountIn(*count)};
  }
  return reader;
}

const CsvLine& CsvReader::first_record() const {
  static const CsvLine none;
  return sample_.empty() ? none : sample_.front();
}

absl::Status CsvReader::TakeFirstRecordAsHeader() {
  HASHERY_RETURN_IF_ERROR(Next().status());
  header_ = first_record().fields;
  header_.resize(width_);
  sample_.erase(sample_.begin());
  return absl::OkStatus();
}

// CSV itself has no comments, so a first column of text may hold "# 1 fan" or "//host/path".
bool CsvReader::CommentCouldBeRecord() const {
  if (header_.empty() || splitter_.delimiter() == ' ' || std::ssize(line_.fields) < width_) {
    return false;
  }
  const auto is_value = [](const std::string& field) {
    return StartsLikeNumber(field) || HexDigits(field).size() > kLongestHexName;
  };
  const CsvLine& typical = sample_.empty() ? line_ : sample_.front();
  return !is_value(typical.fields.front()) &&
         std::any_of(line_.fields.begin() + 1, line_.fields.end(), is_value);
}

absl::StatusOr<bool> CsvReader::NextUncommented() {
  for (;;) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, splitter_.Next(line_));
    if (!more || !line_.is_comment) return more;
    if (CommentCouldBeRecord()) {
      return InvalidArgument("line ", line_.number,
                             ": it starts like a comment, but has the fields of a record; ",
                             "put its first field in quotes, or remove the line");
    }
  }
}

absl::Status CsvReader::CheckCountIsMet() const {
  if (!count_ || count_->present == count_->promised) return absl::OkStatus();
  return InvalidArgument("cut short, or the count on line ", count_->line,
                         " is wrong: ", count_->promised, " promised, ", count_->present,
                         " present");
}

absl::StatusOr<bool> CsvReader::Next() {
  for (;;) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, NextUncommented());
    if (more && !(count_ && CountIn(line_))) break;
    HASHERY_RETURN_IF_ERROR(CheckCountIsMet());
    if (!more) {
      HASHERY_RETURN_IF_ERROR(numbers_.Finish());
      return false;
    }
    count_ = {line_.number, *CountIn(line_)};
  }
  if (count_) ++count_->present;
  if (std::ssize(line_.fields) < width_ || line_.width() > width_) {
    // Among fields of free text, a title cannot be told from a record.
    const bool may_follow_title = width_ == 1 && !line_.spellings.empty();
    return InvalidArgument(
        "line ", line_.number, ": got ", line_.width(), line_.width() == 1 ? " field" : " fields",
        ", expected ", width_, header_.empty() ? " like the first record" : " like the header",
        may_follow_title ? "; remove any title above the header, or put this key in quotes" : "");
  }
  return true;
}

absl::Status CsvReader::ReadField(int position, DType dtype, int64_t count, char* out) {
  const std::string& text = field(position);
  return AtField(position, count == 1 ? numbers_.Parse(text, line_.number, dtype, out)
                                      : ReadList(text, dtype, count, out));
}

absl::Status CsvReader::AtField(int position, const absl::Status& status) const {
  if (status.ok()) return status;
  return WithContext(status, absl::StrCat("line ", line_.number, ", ",
                                          header_.empty() ? absl::StrCat("field ", position + 1)
                                                          : ColumnField(header_[position])));
}

absl::Status CsvReader::ReadList(absl::string_view text, DType dtype, int64_t count, char* out) {
  const std::vector<absl::string_view> values = SplitList(text);
  if (std::ssize(values) != count) {
    return InvalidArgument("got ", Quoted(text), ", expected a list of ", count, " values");
  }
  for (const absl::string_view value : values) {
    HASHERY_RETURN_IF_ERROR(numbers_.Parse(value, line_.number, dtype, out));
    out += ByteWidth(dtype);
  }
  return absl::OkStatus();
}

}  // namespace hashery::formats
