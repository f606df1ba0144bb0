#pragma once

#include "engine/core/internal/limits.h"
#include "engine/core/internal/session_spec.h"
#include "engine/storage/encoding.h"
#include "engine/storage/frames.h"

namespace hashery {

// The frame that starts a snapshot.
Record EncodeDefinition(const SessionSpec& spec);
// Gives only a definition that a create call would accept.
absl::StatusOr<SessionSpec> DecodeDefinition(Bytes payload);

// A table's columns, as a definition holds them. The caller validates those that it takes.
void AppendColumns(std::string& to, const std::vector<ColumnSpec>& columns);
std::vector<ColumnSpec> TakeColumns(Decoder& decoder);
// More than any valid columns take.
inline constexpr int64_t kMostColumnsBytes = int64_t{256} * kMaxColumns;

}  // namespace hashery
