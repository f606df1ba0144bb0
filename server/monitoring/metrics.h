#pragma once

#include <chrono>
#include <map>
#include <string>

#include "engine/runtime/runtime.h"
#include "hashery/v1/pipeline.pb.h"
#include "prometheus/counter.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace hashery {

// A call's name in the metrics.
absl::string_view NameOf(const v1::Operation& operation);

// What a server tells Prometheus. docs/monitoring.md lists the figures. Any thread may call.
class Metrics {
 public:
  using Clock = std::chrono::steady_clock;

  Metrics();

  // `operation` is one of NameOf's, or of the calls that are no operations.
  void CountCall(absl::string_view operation, const absl::Status& outcome, Clock::time_point start);
  void CountWait(Clock::duration wait);

  // In Prometheus's text format.
  std::string Report(const Runtime& runtime, const ServerInfo& info) const;

 private:
  struct OfOperation {
    prometheus::Counter& successes;
    prometheus::Histogram& seconds;
  };

  prometheus::Counter& Calls(absl::string_view operation, absl::StatusCode code);

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& calls_;
  prometheus::Histogram& queue_seconds_;
  std::map<absl::string_view, OfOperation> operations_;
};

}  // namespace hashery
