#pragma once

#include <initializer_list>
#include <string>

#include "engine/batching/requests.h"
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
};

struct WriteShape {
  WriteKind kind;
  int64_t elements = 0;
};

// More than a result takes apart from its arrays.
inline constexpr int64_t kKeptResultOverhead = 56;

KeptResult KeepResult(const WriteShape& write, std::initializer_list<int64_t> numbers = {},
                      Bytes array = {});
// Gives what follows the start, or fails if the id was that of another request.
absl::StatusOr<Decoder> OpenKeptResult(const std::string& kept, const WriteShape& write);
// Fails unless the decoder has read all of its result.
absl::Status CloseKeptResult(const Decoder& decoder);

// `is_fresh` says that every element added its key, at consecutive rows.
KeptResult KeepInsert(const TableResult& result, bool is_fresh);
// Without the columns.
absl::StatusOr<TableResult> RecallInsert(const KeptResult& kept, const TableSpec& spec,
                                         int64_t elements);

}  // namespace hashery
