#include "server/monitoring/metrics.h"

#include <utility>
#include <vector>

#include "prometheus/text_serializer.h"

namespace hashery {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

constexpr absl::string_view kUnknownOperation = "unknown";

prometheus::Histogram::BucketBoundaries SecondsBuckets() {
  return {25e-6, 1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60};
}

double InSeconds(Metrics::Clock::duration span) {
  return std::chrono::duration<double>(span).count();
}

// Figures that are read when they are asked for, each under its name.
class Readings {
 public:
  explicit Readings(std::vector<MetricFamily>& families) : families_(families) {}

  // A name that ends in "_total" is a counter's.
  template <typename Number>
  void Add(const std::string& name, const char* help, Number value,
           const std::string& session = "") {
    const auto [position, is_new] = positions_.try_emplace(name, families_.size());
    if (is_new) {
      families_.push_back(
          {"hashery_" + name, help,
           absl::EndsWith(name, "_total") ? MetricType::Counter : MetricType::Gauge});
    }
    prometheus::ClientMetric& metric = families_[position->second].metric.emplace_back();
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    if (!session.empty()) metric.label.push_back({"session", session});
  }

 private:
  std::vector<MetricFamily>& families_;
  std::map<std::string, size_t> positions_;
};

void AddReplication(const ReplicationInfo& group, Readings& readings) {
  readings.Add("follower", "1 for a follower, or 0 for a primary.", group.is_follower);
  readings.Add("term", "Raised by each promotion.", group.term);
  readings.Add("standby", "1 if this follower is the standby, or 0.", group.is_standby);
  readings.Add("replication_lag_seconds", "How far this follower is behind.", group.lag_seconds);
  readings.Add("primary_connected", "1 if this follower hears from its primary, or 0.",
               group.is_connected);
  readings.Add("followers", "The followers that are connected to this primary.",
               group.followers.size());
  readings.Add("standby_connected", "1 if this primary's standby is among them, or 0.",
               std::ranges::any_of(group.followers, &FollowerInfo::is_standby));
}

void AddServer(const ServerInfo& info, Readings& readings) {
  const Counters& counters = info.counters;
  readings.Add("requests_total", "Requests that reached the device.", counters.requests);
  readings.Add("launches_total", "Batches that the device ran.", counters.launches);
  readings.Add("elements_total", "Keys and points in those batches.", counters.elements);
  readings.Add("dropped_total", "Requests cancelled or expired before their turn.",
               counters.dropped);
  readings.Add("log_syncs_total", "Flushes of a log.", counters.log_syncs);
  readings.Add("snapshots_total", "Snapshots completed.", counters.snapshots);
  readings.Add("memory_bytes", "Device memory in use.", info.memory_bytes);
  readings.Add("memory_limit_bytes", "The limit on device memory.", info.memory_limit_bytes);
  readings.Add("host_memory_bytes", "Host memory in use by host columns.", info.host_memory_bytes);
  readings.Add("host_memory_limit_bytes", "The limit on that.", info.host_memory_limit_bytes);
  readings.Add("sessions", "Tables, grids and occupancy maps.", info.sessions);
  readings.Add("warning", "1 if `hashery info` has a warning, as for a GPU that cannot be used.",
               !info.warning.empty());
  AddReplication(info.replication, readings);
  const auto add = [&](const std::string& name, int64_t Usage::* field, const char* help) {
    readings.Add(name, help, info.usage.*field);
    readings.Add("max_" + name, absl::StrCat("The limit on hashery_", name, ".").c_str(),
                 info.limits.*field);
  };
  add("queued_bytes", &Usage::queued_bytes, "Large requests under way, and replies not yet sent.");
  add("kept_result_bytes", &Usage::kept_result_bytes, "Results that are kept for retries.");
  add("open_calls", &Usage::calls, "Open calls over gRPC, and operations of pipelines.");
  add("connections", &Usage::connections, "Open gRPC connections.");
  add("descriptors", &Usage::descriptors, "Open file descriptors.");
  add("streams", &Usage::streams, "Open scans, pipelines, snapshots, backups and restores.");
  add("sockets", &Usage::sockets, "Open sockets of the same-host channel.");
  add("buffers", &Usage::buffers, "Staging buffers.");
  add("buffer_bytes", &Usage::buffer_bytes, "The size of the staging buffers.");
}

void AddSession(const SessionHealth& session, Readings& readings) {
  const SessionInfo& info = session.info;
  const auto add = [&](const char* name, const char* help, auto value) {
    readings.Add(absl::StrCat("session_", name), help, value, info.name);
  };
  add("rows", "Keys or voxels.", info.size);
  add("memory_bytes", "Device memory held.", info.memory_bytes);
  add("host_memory_bytes", "Host memory held by its host columns.", info.host_memory_bytes);
  add("disk_bytes", "The size of its files.", info.disk_bytes);
  add("serving", "1, or 0 if it is out of service.", !info.out_of_service);
  add("cannot_save", "1 if it serves but its next snapshot will fail, or 0.",
      !info.out_of_service && !info.problem.empty());
  add("unflushed_bytes", "Bytes of its log that are not on disk yet.", session.unflushed_bytes);
  add("writes_since_snapshot", "Batches of writes since its last snapshot or load.",
      session.writes_since_snapshot);
  add("snapshot_age_seconds", "The time since its last snapshot or load.",
      InSeconds(session.snapshot_age));
}

}  // namespace

absl::string_view NameOf(const v1::Operation& operation) {
  const auto* field = v1::Operation::descriptor()->FindFieldByNumber(operation.request_case());
  return field == nullptr ? kUnknownOperation : field->name();
}

Metrics::Metrics()
    : calls_(prometheus::BuildCounter()
                 .Name("hashery_calls_total")
                 .Help("Calls answered.")
                 .Register(registry_)),
      queue_seconds_(prometheus::BuildHistogram()
                         .Name("hashery_queue_seconds")
                         .Help("A request's wait for its turn.")
                         .Register(registry_)
                         .Add({}, SecondsBuckets())) {
  auto& seconds = prometheus::BuildHistogram()
                      .Name("hashery_call_seconds")
                      .Help("From a call's arrival until its reply is ready to send.")
                      .Register(registry_);
  std::vector<absl::string_view> names = {kUnknownOperation, "scan",    "scan_voxels", "snapshot",
                                          "backup",          "restore", "hold",        "map"};
  const auto* requests = v1::Operation::descriptor()->FindOneofByName("request");
  for (int i = 0; i < requests->field_count(); ++i) names.emplace_back(requests->field(i)->name());
  for (const absl::string_view name : names) {
    operations_.emplace(
        name, OfOperation{Calls(name, absl::StatusCode::kOk),
                          seconds.Add({{"operation", std::string(name)}}, SecondsBuckets())});
  }
}

prometheus::Counter& Metrics::Calls(absl::string_view operation, absl::StatusCode code) {
  return calls_.Add(
      {{"operation", std::string(operation)}, {"code", absl::StatusCodeToString(code)}});
}

void Metrics::CountCall(absl::string_view operation, const absl::Status& outcome,
                        Clock::time_point start) {
  const OfOperation& known = operations_.at(operation);
  (outcome.ok() ? known.successes : Calls(operation, outcome.code())).Increment();
  known.seconds.Observe(InSeconds(Clock::now() - start));
}

void Metrics::CountWait(Clock::duration wait) { queue_seconds_.Observe(InSeconds(wait)); }

std::string Metrics::Report(const Runtime& runtime, const ServerInfo& info) const {
  std::vector<MetricFamily> families = registry_.Collect();
  Readings readings(families);
  AddServer(info, readings);
  readings.Add(
      "memory_refusals_total", "Times that a memory limit refused an allocation.",
      runtime.device().budget().refusals() + runtime.device().budget(Placement::kHost).refusals());
  for (const SessionHealth& session : runtime.Health()) AddSession(session, readings);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace hashery
