#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/storage/encoding.h"
#include "engine/storage/file_system.h"

namespace hashery {

// Logs, snapshots and backups are all a header and then checksummed frames.
// docs/storage-format.md gives every byte.

inline constexpr uint32_t kFormatVersion = 2;

absl::Status NewerFormat(const std::string& path, uint64_t version);
absl::Status Damaged(const std::string& path, int64_t offset, absl::string_view cause);

enum class FileKind : char { kLog = 'L', kSnapshot = 'S' };

// The highest generation that a file may have, so that counting on from it cannot overflow.
inline constexpr uint64_t kLastGeneration = uint64_t{1} << 62;

struct FileHeader {
  static constexpr int64_t kBytes = 40;

  FileKind kind;
  uint64_t session_id;
  uint64_t generation;
  // For a log: what is below this offset is known to be on disk, so a bad frame there is damage and
  // not a torn tail. It is rewritten after each flush, and reaches the disk with the next one.
  int64_t flushed = 0;

  std::string Encode() const;
};

enum class FrameType : uint32_t { kDefinition = 1, kChange, kEnd };

// Keeps some bytes alive.
using Owner = std::shared_ptr<const void>;

// A frame to be written. Large arrays stay where they are until then.
class Record {
 public:
  static constexpr int64_t kFrameHeaderBytes = 24;

  explicit Record(FrameType type) : type_(type) {}

  template <typename... Numbers>
  void AddNumbers(const Numbers&... numbers) {
    AppendNumbers(pieces_.back().copied, numbers...);
    payload_bytes_ += (sizeof(numbers) + ...);
  }
  // Copies the bytes if they are few, or have no owner.
  void AddBytes(Bytes bytes, const Owner& owner = nullptr);
  // Makes AddBytes borrow even a few bytes, so that their owner can fill them in later.
  void BorrowAll() { borrows_all_ = true; }

  FrameType type() const { return type_; }
  bool empty() const { return payload_bytes_ == 0; }
  int64_t frame_bytes() const { return kFrameHeaderBytes + payload_bytes_; }
  bool borrows() const { return pieces_.size() > 1; }
  // The payload, which lives as long as the record does. Some parts may be empty.
  std::vector<Bytes> Parts() const;

 private:
  struct Piece {
    std::string copied;
    Bytes borrowed;
    Owner owner;
  };

  FrameType type_;
  std::vector<Piece> pieces_{1};
  int64_t payload_bytes_ = 0;
  bool borrows_all_ = false;
};

// A place between two frames of a file.
struct FramePosition {
  int64_t offset = FileHeader::kBytes;
  uint32_t number = 0;
};

// Turns records into pieces of about a megabyte.
class FrameWriter {
 public:
  using Output = std::function<absl::Status(int64_t offset, Bytes piece)>;

  static constexpr int64_t kLargestPiece = int64_t{1} << 20;

  explicit FrameWriter(Output output, const FramePosition& start = {})
      : output_(std::move(output)), offset_(start.offset), number_(start.number) {}

  // An output that adds to a string.
  static Output AppendingTo(std::string& bytes) {
    return [&bytes](int64_t /*offset*/, Bytes piece) {
      AppendBytes(bytes, piece);
      return absl::OkStatus();
    };
  }

  absl::Status Add(const Record& record);
  absl::Status Add(FrameType type, Bytes payload);
  absl::Status Flush();

 private:
  absl::Status AddFrame(FrameType type, std::span<const Bytes> payload);
  absl::Status Put(Bytes bytes);

  const Output output_;
  int64_t offset_;  // Of the buffer.
  uint32_t number_;
  std::string buffer_;
};

struct Frame {
  FrameType type;
  Bytes payload;  // Valid until the next frame is read.
  int64_t offset;
};

class FrameReader {
 public:
  // Reads no further than `limit`, if there is one, and then ignores the header:
  // the file is being written, and all of it below the limit is known to be whole.
  static absl::StatusOr<FrameReader> Open(std::unique_ptr<File> file, FileKind kind,
                                          std::optional<int64_t> limit = std::nullopt);

  const FileHeader& header() const { return header_; }
  File& file() const { return *file_; }
  int64_t size() const { return size_; }
  // After the last good frame.
  const FramePosition& position() const { return position_; }

  // Gives nothing at the end of the file, and at the torn tail of a log.
  // Of a payload that is longer than `tail_bytes`, it gives only that much of the end, unchecked.
  absl::StatusOr<std::optional<Frame>> Next(int64_t tail_bytes = INT64_MAX);
  // How many bytes follow the last good frame, without the zeros that may pad a log.
  absl::StatusOr<int64_t> CountTrailingBytes();
  // Keeps the last frame's payload valid for longer.
  Owner payload_owner() const { return buffer_; }

 private:
  FrameReader(std::unique_ptr<File> file, int64_t size) : file_(std::move(file)), size_(size) {}

  absl::Status ReadHeader(FileKind kind);
  absl::StatusOr<Bytes> Fetch(int64_t offset, int64_t bytes);
  absl::StatusOr<std::optional<Frame>> BadFrame(absl::string_view cause) const;

  std::unique_ptr<File> file_;
  int64_t size_;
  FileHeader header_{};
  FramePosition position_;
  std::shared_ptr<std::byte[]> buffer_;
  int64_t buffer_capacity_ = 0;
  int64_t buffer_start_ = 0;
  int64_t buffer_end_ = 0;
  int64_t hinted_end_ = 0;
};

}  // namespace hashery
