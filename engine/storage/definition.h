#pragma once

#include "engine/core/internal/session_spec.h"
#include "engine/storage/frames.h"

namespace hashery {

// The frame that starts a snapshot.
Record EncodeDefinition(const SessionSpec& spec);
// Gives only a definition that a create call would accept.
absl::StatusOr<SessionSpec> DecodeDefinition(Bytes payload);

}  // namespace hashery
