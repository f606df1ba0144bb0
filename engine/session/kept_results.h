#pragma once

#include <memory>
#include <string>

#include "engine/core/tensor.h"
#include "engine/storage/request_window.h"

namespace hashery {

// How a write's answer is kept, so that a repeat of its request id gets the same one. Each starts
// with the kind of write and its length. docs/storage-format.md gives every byte.

// The numbers are stored.
enum class WriteKind : uint8_t {
  kCreate = 1,
  kClear,
  kInsert,
  kErase,
  kImportRows,
  kInsertPoints,
  kEraseVoxels,
  kAddColumn,
  kDropColumn,
  kPool,
  kUpdate,
  kApplyChanges,
  kMergeVoxels,
  kInsertScan,
  kEraseCells,
};

struct WriteShape {
  WriteKind kind;
  int64_t elements = 0;
};

// More than a result takes apart from its arrays.
inline constexpr int64_t kKeptResultOverhead = 56;

// The start of a kept result, to which its verb appends the rest.
std::shared_ptr<std::string> NewKeptResult(const WriteShape& write);
// Gives what follows the start, or fails if the id was that of another request.
absl::StatusOr<Decoder> OpenKeptResult(const std::string& kept, const WriteShape& write);
// Fails unless the decoder has read all of its result.
absl::Status CloseKeptResult(const Decoder& decoder);

// A list of `count` entries, which stays in the decoder's `memory`.
inline TensorView TakeTensor(Decoder& decoder, const Owner& memory, const TensorType& entry,
                             int64_t count) {
  return {entry.Times(count), decoder.TakeArray(count, entry.bytes()), Memory::kHost, memory};
}

}  // namespace hashery
