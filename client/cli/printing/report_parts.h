#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/printing/output.h"
#include "client/cli/printing/value_text.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/session_info.h"

// What the reports of a server and of a session have in common.

namespace hashery::cli {

inline std::string MemoryLimitText(int64_t bytes) {
  return bytes == 0 ? "no limit" : FormatByteSize(bytes);
}

inline std::string LagText(double seconds) { return absl::StrFormat("%.3f s", seconds); }

inline std::vector<Cells> CounterLines(const Counters& counters) {
  return {{"work", absl::StrCat(Counted(counters.requests, "request"), " in ",
                                Counted(counters.launches, "launch", "es"), ", with ",
                                Counted(counters.elements, "element"))},
          {"dropped", absl::StrCat(Counted(counters.dropped, "request"), ", cancelled or expired")},
          {"disk work", absl::StrCat(Counted(counters.log_syncs, "log sync"), " and ",
                                     Counted(counters.snapshots, "snapshot"))}};
}

inline Json CountersJson(const Counters& counters) {
  return {{"requests", counters.requests},   {"launches", counters.launches},
          {"elements", counters.elements},   {"log_syncs", counters.log_syncs},
          {"snapshots", counters.snapshots}, {"dropped", counters.dropped}};
}

// The table of shards that ends a report. Empty if `lines` is only the header.
inline std::string ShardsText(const std::vector<Cells>& lines) {
  return lines.size() == 1 ? "" : "\n" + Aligned(lines);
}

}  // namespace hashery::cli
