#include "server/monitoring/log_format.h"

#include <array>
#include <iostream>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "grpc/support/log.h"
#include "nlohmann/json.hpp"

namespace hashery {
namespace {

std::string AsJson(const LogEvent& event) {
  constexpr std::array kLevels = {"info", "warning", "error"};
  nlohmann::ordered_json line = {
      {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
      {"level", kLevels.at(static_cast<size_t>(event.level))},
      {"event", std::string(event.event)},
      {"message", event.message}};
  if (!event.session.empty()) line["session"] = event.session;
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

LogSink LogToStandardError(LogFormat format) {
  // In one write, so that lines from several threads do not mix.
  return [format](const LogEvent& event) {
    std::cerr << (format == LogFormat::kJson ? AsJson(event) : event.message) + '\n';
  };
}

void CaptureGrpcLog([[maybe_unused]] LogSink log) {
#if HASHERY_GRPC_HAS_LOG_FUNCTION
  // Never destroyed, since gRPC's threads outlive main.
  static const LogSink* const sink = new LogSink(std::move(log));
  gpr_set_log_function([](gpr_log_func_args* line) {
    const bool is_error = line->severity == GPR_LOG_SEVERITY_ERROR;
    (*sink)({is_error ? LogEvent::Level::kWarning : LogEvent::Level::kInfo, "grpc",
             std::string("gRPC: ") + line->message});
  });
#endif
}

}  // namespace hashery
