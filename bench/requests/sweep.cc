// How finds through a server change with the keys in a call, the callers, and the shards.
#include <algorithm>

#include "bench/local_server.h"
#include "bench/requests/echo.h"
#include "bench/requests/served_table.h"

namespace hashery::bench {
namespace {

constexpr int64_t kLargestSweptBatch = int64_t{1} << 22;
// Its rate has long been flat by then, and a longer MGET takes seconds.
constexpr int64_t kLargestValkeyBatch = int64_t{1} << 16;
constexpr int kUsualClients = 64;
constexpr int64_t kKeysOfAClient = 64;

std::vector<Entrant> SweepEntrants(Run& run, const Contenders& contenders, int64_t batch) {
  std::vector<Entrant> entrants;
  const auto add = [&](const std::string& who, const char* way, NewCaller caller) {
    entrants.push_back(
        {absl::StrCat("sweep.", who, ".", way, ".", batch), std::move(caller), batch});
  };
  const int channels = ConnectOptions().channels;
  for (const ServedTable& table : contenders.tables) {
    add(table.name(), "tcp", table.Finder(Route::kTcp, batch, channels));
    add(table.name(), "same_host", table.StagedFinder(batch, Returns::kValues));
  }
  const ServedTable& own = contenders.tables.front();
  add(own.name(), "unix", own.Finder(Route::kUnixSocket, batch, channels));
  if (!run.device.is_cpu()) {
    add(own.name(), "buffers", own.GpuFinder(run.device, batch, Returns::kValues));
  }
  if (contenders.valkey && batch <= kLargestValkeyBatch) {
    add("valkey", "tcp", contenders.valkey->Finder(batch, /*on_unix_socket=*/false));
  }
  return entrants;
}

// With a new server, so that its memory is what these callers need.
absl::Status MeasureClientsBy(Run& run, const std::string& name, int clients, Route route) {
  HASHERY_ASSIGN_OR_RETURN(
      const ServedTable table,
      ServedTable::Start(run, run.device.name(), std::min(run.served_keys, kBulkKeys)));
  HASHERY_ASSIGN_OR_RETURN(const Echo echo, Echo::Start(run, EchoKind::kEventLoop));
  HASHERY_ASSIGN_OR_RETURN(const Client watcher, table.Connect(Route::kTcp));
  std::vector<Entrant> entrants = {{name, table.Finder(route, kKeysOfAClient)}};
  if (route == Route::kTcp) {
    entrants.push_back({name + "_echo", echo.Finder(route, kKeysOfAClient)});
  }
  std::vector<Crowd> crowds;
  for (const Entrant& entrant : entrants) {
    HASHERY_ASSIGN_OR_RETURN(crowds.emplace_back(), Crowd::Connect(clients, entrant.caller));
  }
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Traffic> traffic, DriveInTurns(crowds, run.seconds));
  for (size_t i = 0; i < entrants.size(); ++i) {
    ReportScore(run, Score::kCalls, entrants[i], traffic[i]);
    ReportScore(run, Score::kLatency, entrants[i], traffic[i]);
  }
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo info, watcher.Info());
  const int64_t resident = ResidentBytes(table.daemon().process().id());
  run.Report(name + ".resident", static_cast<double>(resident) / kMebibyte, "MiB");
  run.Report(name + ".on_device", static_cast<double>(info.memory_bytes) / kMebibyte, "MiB");
  return absl::OkStatus();
}

}  // namespace

// One caller's keys a second against the keys in a call, by each way in.
absl::Status MeasureSweep(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const Contenders contenders, Contenders::Start(run));
  for (int64_t batch = 1; batch <= std::min(run.served_keys, kLargestSweptBatch); batch *= 4) {
    HASHERY_RETURN_IF_ERROR(
        Contest(run, Score::kKeys, 1, run.seconds / 4, SweepEntrants(run, contenders, batch)));
  }
  return absl::OkStatus();
}

// A server's speed and memory under the usual number of small callers, and under ten times that.
absl::Status MeasureClients(Run& run) {
  for (const auto& [size, factor] : kScalingSizes) {
    const std::string prefix = absl::StrCat("scaling.clients.", size, ".");
    const int clients = factor * kUsualClients;
    run.Report(prefix + "size", clients, "clients");
    HASHERY_RETURN_IF_ERROR(MeasureClientsBy(run, prefix + "tcp", clients, Route::kTcp));
    HASHERY_RETURN_IF_ERROR(MeasureClientsBy(run, prefix + "same_host", clients, Route::kSameHost));
  }
  return absl::OkStatus();
}

// What splitting a bulk find costs. The shards share one device, so they add no speed of their own.
absl::Status MeasureShards(Run& run) {
  const std::string device = run.device.name();
  HASHERY_ASSIGN_OR_RETURN(const ServedTable one, ServedTable::Start(run, device, run.served_keys));
  HASHERY_ASSIGN_OR_RETURN(const ServedTable three,
                           ServedTable::Start(run, device, run.served_keys, 3));
  const int64_t batch = std::min(run.served_keys, kBulkKeys);
  for (const auto& [route, way] :
       {std::pair(Route::kTcp, "tcp"), {Route::kSameHost, "same_host"}}) {
    for (const int callers : {1, 4}) {
      const std::string job = absl::StrCat(".", way, "_", callers);
      HASHERY_RETURN_IF_ERROR(Contest(run, Score::kKeys, callers, run.seconds,
                                      {{"shards.one" + job, one.Finder(route, batch), batch},
                                       {"shards.three" + job, three.Finder(route, batch), batch}}));
    }
  }
  if (run.device.is_cpu()) return absl::OkStatus();
  const int64_t large = std::min(run.served_keys, int64_t{1} << 24);
  return Contest(
      run, Score::kKeys, 1, run.seconds,
      {{"shards.one.gpu_tensors_1", one.GpuFinder(run.device, large, Returns::kValues), large},
       {"shards.three.gpu_tensors_1", three.GpuFinder(run.device, large, Returns::kValues),
        large}});
}

}  // namespace hashery::bench
