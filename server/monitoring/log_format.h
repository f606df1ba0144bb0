#pragma once

#include <cstdint>

#include "engine/batching/runtime_options.h"
#include "engine/core/internal/file_descriptor.h"

namespace hashery {

enum class LogFormat : uint8_t { kText = 1, kJson };

// Writes each event as one line on standard error.
LogSink LogToStandardError(LogFormat format);
// The same in a file. With none, it drops them.
LogSink LogToFile(LogFormat format, FileDescriptor file);

// Sends gRPC's own lines there too. A process calls it once, before it uses gRPC.
void CaptureGrpcLog(LogSink log);

}  // namespace hashery
