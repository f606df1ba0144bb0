#include "client/formats/text/line_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr int64_t kChunkBytes = 1 << 16;

// With DOS's end mark.
bool IsSpace(char c) { return c == ' ' || c == '\t' || c == '\x1a'; }

}  // namespace

absl::Status LineReader::Refill() {
  HASHERY_ASSIGN_OR_RETURN(buffer_, source_->ReadUpTo(source_offset_, kChunkBytes));
  buffer_offset_ = 0;
  if (source_offset_ == 0 && (buffer_.starts_with("\xff\xfe") || buffer_.starts_with("\xfe\xff"))) {
    iconv_t opened = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(opened) == -1) return FileError("cannot convert its UTF-16");
    utf16_.reset(opened);
  }
  source_offset_ += std::ssize(buffer_);
  if (utf16_ == nullptr || buffer_.empty()) return absl::OkStatus();

  std::string bytes = std::exchange(buffer_, std::string(2 * kChunkBytes, '\0'));
  char* in = bytes.data();
  char* out = buffer_.data();
  size_t unread = bytes.size(), unfilled = buffer_.size();
  iconv(utf16_.get(), &in, &unread, &out, &unfilled);
  buffer_.resize(buffer_.size() - unfilled);
  // The next chunk starts at a character that this one cut in two, or that is no character.
  source_offset_ -= static_cast<int64_t>(unread);
  if (unread == 0 || !buffer_.empty()) return absl::OkStatus();
  return InvalidArgument("line ", line_number_ + 1, ": its UTF-16 is damaged or cut short");
}

int64_t LineReader::offset() const {
  if (utf16_ != nullptr) return source_offset_;
  // After a lone CR, binary data may start with the byte of an LF, so the earlier lines decide.
  const int64_t unread = std::ssize(buffer_) - static_cast<int64_t>(buffer_offset_);
  return std::min(source_offset_ - unread + (after_return_ && has_crlf_ ? 1 : 0), source_->size());
}

absl::StatusOr<bool> LineReader::Next(std::string& line) {
  line.clear();
  for (bool ended = false; !ended;) {
    if (buffer_offset_ == buffer_.size()) HASHERY_RETURN_IF_ERROR(Refill());
    if (buffer_.empty() && line.empty()) return false;
    if (buffer_.empty()) break;
    if (std::exchange(after_return_, false) && buffer_[buffer_offset_] == '\n') {
      ++buffer_offset_;
      has_crlf_ = true;
    }

    const auto begin = buffer_.begin() + static_cast<int64_t>(buffer_offset_);
    const auto end = std::find_if(begin, buffer_.end(),
                                  [](char c) { return c == '\n' || c == '\r' || c == '\0'; });
    line.append(begin, end);
    ended = end != buffer_.end();
    if (ended && *end == '\0') {
      return InvalidArgument(
          "line ", line_number_ + 1,
          ": got binary data, or UTF-16 with no byte order mark, expected text; ",
          "save it as UTF-8");
    }
    if (line.size() > kLongestLineBytes) {
      return InvalidArgument("line ", line_number_ + 1, " is longer than ", kLongestLineBytes,
                             " bytes");
    }
    after_return_ = ended && *end == '\r';
    buffer_offset_ = end - buffer_.begin() + (ended ? 1 : 0);
  }
  if (absl::StartsWith(line, kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  ++line_number_;
  return true;
}

absl::StatusOr<bool> WordReader::Next() {
  for (words_.clear(); words_.empty();) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, lines_.Next(line_));
    if (!more) return false;
    for (auto end = line_.begin();;) {
      const auto begin = std::find_if_not(end, line_.end(), IsSpace);
      if (begin == line_.end()) break;
      end = std::find_if(begin, line_.end(), IsSpace);
      words_.emplace_back(&*begin, end - begin);
    }
  }
  return true;
}

absl::Status WordReader::Unexpected(absl::string_view expected) const {
  return InvalidArgument("line ", line_number(), ": got ", Quoted(line_), ", expected ", expected);
}

absl::Status WordReader::ExpectEnd() {
  HASHERY_ASSIGN_OR_RETURN(const bool more, Next());
  return more ? Unexpected("the end of the file; the header's count is too low") : absl::OkStatus();
}

}  // namespace hashery::formats
