#include "engine/storage/frames.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <new>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr absl::string_view kMagic = "HASHERY";
constexpr int64_t kChecksumBytes = sizeof(uint32_t);
constexpr int64_t kMostCopiedBytes = int64_t{16} << 10;
constexpr int64_t kShortestRead = int64_t{64} << 10;
constexpr int64_t kReadAhead = int64_t{64} << 20;
// The kernel cuts a longer hint down to what the disk takes in one request.
constexpr int64_t kLongestHint = int64_t{1} << 20;

// CRC-32C of `bytes`, following on from the checksum of what came before.
uint32_t Checksum(Bytes bytes, uint32_t before = 0) {
  constexpr size_t kLongestRun = size_t{1} << 30;
  uint32_t state = ~before;
  while (!bytes.empty()) {
    const size_t run = std::min(bytes.size(), kLongestRun);
    state = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data())),
                        static_cast<int>(run), state);
    bytes = bytes.subspan(run);
  }
  return ~state;
}

void AppendChecksum(std::string& header) { AppendNumbers(header, Checksum(BytesIn(header))); }

bool EndsInItsChecksum(Bytes header) {
  return Checksum(header.first(header.size() - kChecksumBytes)) ==
         NumberAt<uint32_t>(header.last(kChecksumBytes), 0);
}

}  // namespace

absl::Status NewerFormat(const std::string& path, uint64_t version) {
  return absl::FailedPreconditionError(absl::StrCat(
      QuotedPath(path), " has storage format ", version, ", and this release reads up to format ",
      kFormatVersion, "; use a newer Hashery"));
}

absl::Status Damaged(const std::string& path, int64_t offset, absl::string_view cause) {
  return absl::DataLossError(
      absl::StrCat(QuotedPath(path), " is damaged at offset ", offset, ": ", cause));
}

std::string FileHeader::Encode() const {
  std::string bytes(kMagic);
  AppendNumbers(bytes, kind, session_id, generation, flushed, kFormatVersion);
  AppendChecksum(bytes);
  return bytes;
}

void Record::AddBytes(Bytes bytes, const Owner& owner) {
  payload_bytes_ += std::ssize(bytes);
  Piece& last = pieces_.back();
  if (owner == nullptr || (std::ssize(bytes) <= kMostCopiedBytes && !borrows_all_)) {
    return AppendBytes(last.copied, bytes);
  }
  last.borrowed = bytes;
  last.owner = owner;
  pieces_.emplace_back();
}

std::vector<Bytes> Record::Parts() const {
  std::vector<Bytes> parts;
  for (const Piece& piece : pieces_) {
    parts.insert(parts.end(), {BytesIn(piece.copied), piece.borrowed});
  }
  return parts;
}

absl::Status FrameWriter::Add(const Record& record) {
  return AddFrame(record.type(), record.Parts());
}

absl::Status FrameWriter::Add(FrameType type, Bytes payload) {
  return AddFrame(type, {&payload, 1});
}

absl::Status FrameWriter::AddFrame(FrameType type, std::span<const Bytes> payload) {
  int64_t length = 0;
  uint32_t checksum = 0;
  for (const Bytes part : payload) {
    length += std::ssize(part);
    checksum = Checksum(part, checksum);
  }
  std::string header;
  AppendNumbers(header, length, number_++, type, checksum);
  AppendChecksum(header);
  HASHERY_RETURN_IF_ERROR(Put(BytesIn(header)));
  for (const Bytes part : payload) HASHERY_RETURN_IF_ERROR(Put(part));
  return absl::OkStatus();
}

absl::Status FrameWriter::Put(Bytes bytes) {
  const bool is_small = std::ssize(bytes) <= kMostCopiedBytes;
  if (!is_small || std::ssize(buffer_) + std::ssize(bytes) > kLargestPiece) {
    HASHERY_RETURN_IF_ERROR(Flush());
  }
  if (is_small) {
    AppendBytes(buffer_, bytes);
    return absl::OkStatus();
  }
  while (!bytes.empty()) {
    // Pieces that end on a round offset share no page with the next.
    const Bytes piece =
        bytes.first(std::min<int64_t>(std::ssize(bytes), kLargestPiece - offset_ % kLargestPiece));
    HASHERY_RETURN_IF_ERROR(output_(offset_, piece));
    offset_ += std::ssize(piece);
    bytes = bytes.subspan(piece.size());
  }
  return absl::OkStatus();
}

absl::Status FrameWriter::Flush() {
  if (buffer_.empty()) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(output_(offset_, BytesIn(buffer_)));
  offset_ += std::ssize(buffer_);
  buffer_ = std::string();
  return absl::OkStatus();
}

absl::StatusOr<FrameReader> FrameReader::Open(std::unique_ptr<File> file, FileKind kind,
                                              std::optional<int64_t> limit) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, file->Size());
  FrameReader reader(std::move(file), std::min(size, limit.value_or(size)));
  if (limit) {
    reader.header_ = {.kind = kind, .flushed = *limit};
  } else {
    HASHERY_RETURN_IF_ERROR(reader.ReadHeader(kind));
  }
  return reader;
}

absl::Status FrameReader::ReadHeader(FileKind kind) {
  const std::string path = file_->path();
  HASHERY_ASSIGN_OR_RETURN(const Bytes bytes, Fetch(0, std::min(size_, FileHeader::kBytes)));
  Decoder decoder(bytes);
  const Bytes magic = decoder.TakeArray(std::ssize(kMagic), 1);
  header_ = {decoder.Take<FileKind>(), decoder.Take<uint64_t>(), decoder.Take<uint64_t>(),
             decoder.Take<int64_t>()};
  const auto version = decoder.Take<uint32_t>();
  if (!std::ranges::equal(magic, std::as_bytes(std::span(kMagic))) || header_.kind != kind) {
    return Damaged(path, 0,
                   kind == FileKind::kLog ? "it is not a Hashery log"
                                          : "it is not a Hashery snapshot or backup");
  }
  if (size_ < FileHeader::kBytes) return Damaged(path, size_, "it is cut short");
  if (!EndsInItsChecksum(bytes) || version == 0) {
    return Damaged(path, 0, "the header's checksum is wrong");
  }
  if (version > kFormatVersion) return NewerFormat(path, version);
  if (header_.generation <= kLastGeneration) return absl::OkStatus();
  return Damaged(path, 0, "its generation is out of range");
}

absl::StatusOr<std::optional<Frame>> FrameReader::Next(int64_t tail_bytes) {
  const int64_t offset = position_.offset;
  if (offset == size_ && offset >= header_.flushed) return std::nullopt;
  const int64_t start = offset + Record::kFrameHeaderBytes;
  if (start > size_) return BadFrame("it is cut short");

  HASHERY_ASSIGN_OR_RETURN(const Bytes header, Fetch(offset, Record::kFrameHeaderBytes));
  if (!EndsInItsChecksum(header)) return BadFrame("a frame's header has the wrong checksum");
  Decoder decoder(header);
  const auto length = decoder.Take<int64_t>();
  if (decoder.Take<uint32_t>() != position_.number) return BadFrame("a frame is out of order");
  const auto type = decoder.Take<FrameType>();
  const auto checksum = decoder.Take<uint32_t>();
  if (length < 0 || length > size_ - start) return BadFrame("it is cut short");

  const int64_t passed = std::max<int64_t>(length - tail_bytes, 0);
  HASHERY_ASSIGN_OR_RETURN(const Bytes payload, Fetch(start + passed, length - passed));
  if (passed == 0 && Checksum(payload) != checksum) {
    return BadFrame("a frame's contents have the wrong checksum");
  }
  position_ = {start + length, position_.number + 1};
  return Frame{type, payload, offset};
}

absl::StatusOr<int64_t> FrameReader::CountTrailingBytes() {
  int64_t end = size_;
  while (header_.kind == FileKind::kLog && end > position_.offset) {
    const int64_t start = std::max(position_.offset, end - kShortestRead);
    HASHERY_ASSIGN_OR_RETURN(const Bytes piece, Fetch(start, end - start));
    while (end > start && piece[end - start - 1] == std::byte{0}) --end;
    if (end > start) break;
  }
  return end - position_.offset;
}

absl::StatusOr<std::optional<Frame>> FrameReader::BadFrame(absl::string_view cause) const {
  if (header_.kind == FileKind::kLog && position_.offset >= header_.flushed) return std::nullopt;
  return Damaged(file_->path(), position_.offset, cause);
}

absl::StatusOr<Bytes> FrameReader::Fetch(int64_t offset, int64_t bytes) {
  if (bytes == 0) return Bytes();
  if (offset < buffer_start_ || offset + bytes > buffer_end_) {
    const int64_t length = std::min(std::max(bytes, kShortestRead), size_ - offset);
    buffer_end_ = buffer_start_ = offset;
    if (length > buffer_capacity_ || buffer_.use_count() > 1) {
      buffer_.reset();
      buffer_.reset(new (std::nothrow) std::byte[length]);
      buffer_capacity_ = buffer_ ? length : 0;
      if (!buffer_) return ResourceExhausted("no host memory for ", FormatByteSize(length));
    }
    hinted_end_ = std::max(hinted_end_, offset / kLongestHint * kLongestHint);
    for (; hinted_end_ < std::min(offset + length + kReadAhead, size_);
         hinted_end_ += kLongestHint) {
      file_->StartReading(hinted_end_, kLongestHint);
    }
    HASHERY_RETURN_IF_ERROR(file_->Read(offset, {buffer_.get(), static_cast<size_t>(length)}));
    buffer_end_ += length;
  }
  return Bytes(buffer_.get() + (offset - buffer_start_), bytes);
}

}  // namespace hashery
