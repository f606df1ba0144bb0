#include "server/monitoring/log_format.h"

#include <array>
#include <iostream>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "nlohmann/json.hpp"

#if HASHERY_GRPC_HAS_LOG_FUNCTION
#include "grpc/support/log.h"
#else
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#endif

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

std::string LineOf(LogFormat format, const LogEvent& event) {
  return (format == LogFormat::kJson ? AsJson(event) : event.message) + '\n';
}

LogEvent FromGrpcLog(bool is_trouble, absl::string_view text) {
  return {is_trouble ? LogEvent::Level::kWarning : LogEvent::Level::kInfo, "grpc",
          absl::StrCat("gRPC: ", text)};
}

#if !HASHERY_GRPC_HAS_LOG_FUNCTION
class AbseilSink final : public absl::LogSink {
 public:
  explicit AbseilSink(hashery::LogSink log) : log_(std::move(log)) {}

  void Send(const absl::LogEntry& line) override {
    log_(FromGrpcLog(line.log_severity() > absl::LogSeverity::kInfo, line.text_message()));
  }

 private:
  const hashery::LogSink log_;
};
#endif

}  // namespace

LogSink LogToStandardError(LogFormat format) {
  // In one write, so that lines from several threads do not mix.
  return [format](const LogEvent& event) { std::cerr << LineOf(format, event); };
}

LogSink LogToFile(LogFormat format, FileDescriptor file) {
  return [format, file = std::make_shared<FileDescriptor>(std::move(file))](const LogEvent& event) {
    if (!file->is_open()) return;
    const std::string line = LineOf(format, event);
    std::ignore = write(file->number(), line.data(), line.size());
  };
}

// The sink is never destroyed, since gRPC's threads outlive main.
void CaptureGrpcLog(LogSink log) {
#if HASHERY_GRPC_HAS_LOG_FUNCTION
  static const LogSink* const sink = new LogSink(std::move(log));
  gpr_set_log_function([](gpr_log_func_args* line) {
    (*sink)(FromGrpcLog(line->severity == GPR_LOG_SEVERITY_ERROR, line->message));
  });
#else
  absl::InitializeLog();
  // Abseil itself prints only a crash, with its stack.
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new AbseilSink(std::move(log)));
#endif
}

}  // namespace hashery
