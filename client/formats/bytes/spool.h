#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/formats/bytes/byte_source.h"

namespace hashery::formats {

// A file with no name, which is written to its end and then read once. It holds data for a format
// that needs the length first.
class Spool final : public ByteSource {
 public:
  // In the folder of `path`, since TMPDIR is often small or in memory.
  static absl::StatusOr<std::unique_ptr<Spool>> CreateBeside(const std::string& path);

  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool() override;

  absl::Status Append(std::span<const std::byte> bytes);
  // The listener hears the size of each read. An error from it fails the read.
  void OnRead(std::function<absl::Status(int64_t)> listener) { on_read_ = std::move(listener); }

  int64_t size() const override { return size_; }
  absl::Status ReadAt(int64_t offset, std::span<char> out) override;

 private:
  explicit Spool(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  int64_t size_ = 0;
  std::function<absl::Status(int64_t)> on_read_;
};

}  // namespace hashery::formats
