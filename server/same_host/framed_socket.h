#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/core/internal/file_descriptor.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "proto/attachments.h"

namespace hashery {

// A Unix socket of messages that follow their lengths, for one thread, which it blocks. As a stream
// it gives the bytes of the message that StartMessage began.
class FramedSocket final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit FramedSocket(FileDescriptor socket) : socket_(std::move(socket)) {}

  // Whether there are bytes to read, without waiting.
  bool HasInput();
  // Skips what is left of the last message, and gives the next one's length. Nothing once the peer
  // has closed.
  std::optional<int64_t> StartMessage();
  bool SkipRest() { return SkipBytes(left_); }
  // For each wait for bytes. Zero is for ever.
  void SetPatience(std::chrono::milliseconds patience) const;

  // False if the peer has gone.
  bool Send(const std::vector<SharedBytes>& pieces,
            const FileDescriptor& passed = FileDescriptor()) const;

  // Any thread may call these.
  bool HasPeer() const;
  void StopReading() const;
  void StopReadingAndWriting() const;

  bool Next(const void** data, int* size) override;
  void BackUp(int count) override;
  bool Skip(int count) override { return SkipBytes(count); }
  int64_t ByteCount() const override { return length_ - left_; }

 private:
  // Reads into an empty buffer. False if nothing came.
  bool Fill(int flags);
  bool SkipBytes(int64_t count);

  const FileDescriptor socket_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(size_t{64} << 10);
  int64_t begin_ = 0;
  int64_t end_ = 0;
  int64_t length_ = 0;
  int64_t left_ = 0;
  bool has_ended_ = false;
};

}  // namespace hashery
