#pragma once

namespace hashery {

// Names a stage for NVIDIA's profilers while it lives. Without one attached it costs a call.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace hashery
