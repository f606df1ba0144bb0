#include "client/formats/text/csv_splitter.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// Also removes the no-break and zero-width spaces of text pasted from the web, and DOS's end mark.
void Trim(std::string& field) {
  if (field.empty() || (absl::ascii_isgraph(field.front()) && absl::ascii_isgraph(field.back()))) {
    return;
  }
  absl::string_view text = field;
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    text = absl::StripAsciiWhitespace(text);
    for (const absl::string_view space : {"\u00a0", "\u200b", "\u202f", "\x1a"}) {
      text = absl::StripSuffix(absl::StripPrefix(text, space), space);
    }
  }
  field = std::string(text);
}

}  // namespace

int CsvLine::width() const {
  size_t count = fields.size();
  while (count > 0 && fields[count - 1].empty() &&
         (spellings.empty() || spellings[count - 1] != Spelling::kQuoted)) {
    --count;
  }
  return static_cast<int>(count);
}

absl::StatusOr<bool> CsvSplitter::Next(CsvLine& line) {
  do {
    HASHERY_ASSIGN_OR_RETURN(const bool more, lines_.Next(text_));
    if (!more) return false;
    line.number = lines_.line_number();
    offset_ = CommentMarkBytes();
    line.is_comment = offset_ > 0;
    HASHERY_RETURN_IF_ERROR(Split(line));
  } while (line.width() == 0);
  return true;
}

size_t CsvSplitter::CommentMarkBytes() const {
  if (dialect_ == CsvDialect::kVerbatim) return 0;
  // "#N/A" is no comment, but a spreadsheet's word for a value that is missing.
  if (absl::StartsWith(text_, "# ") || absl::StartsWith(text_, "//")) return 2;
  return text_ == "#" || (dialect_ == CsvDialect::kBareComments && absl::StartsWith(text_, "#"))
             ? 1
             : 0;
}

absl::Status CsvSplitter::Split(CsvLine& line) {
  line.fields.clear();
  line.spellings.clear();
  for (; offset_ <= text_.size(); ++offset_) {
    const size_t before_spaces = offset_;
    while (text_[offset_] == ' ' || (delimiter_ == ' ' && text_[offset_] == '\t')) ++offset_;
    std::string& field = line.fields.emplace_back();
    const bool is_quoted = text_[offset_] == '"' && !line.is_comment;
    if (is_quoted) HASHERY_RETURN_IF_ERROR(ReadQuoted(line.number, field));
    const size_t start = offset_;
    while (offset_ < text_.size() && !IsDelimiter(text_[offset_])) ++offset_;
    field.append(text_, start, offset_ - start);
    if (dialect_ != CsvDialect::kVerbatim) {
      Trim(field);
    } else if (is_quoted && offset_ == start) {
      line.spellings.push_back(Spelling::kQuoted);
    } else {
      Trim(field);
      const bool is_bare = !is_quoted && field.size() == offset_ - before_spaces;
      line.spellings.push_back(is_bare ? Spelling::kBare : Spelling::kDoubtful);
    }
  }
  return absl::OkStatus();
}

absl::Status CsvSplitter::ReadQuoted(int64_t first_line, std::string& field) {
  for (++offset_;;) {
    if (offset_ == text_.size()) {
      HASHERY_ASSIGN_OR_RETURN(const bool more, lines_.Next(text_));
      if (!more || field.size() > kLongestLineBytes) {
        return InvalidArgument("line ", first_line, ": a quote opens and never closes");
      }
      offset_ = 0;
      field += '\n';
    } else if (const char c = text_[offset_++]; c != '"') {
      field += c;
    } else if (text_[offset_] == '"') {
      field += text_[offset_++];
    } else {
      return absl::OkStatus();
    }
  }
}

}  // namespace hashery::formats
