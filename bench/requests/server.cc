// What a caller in another process sees, beside an echo, Valkey and the CPU device.
#include <algorithm>
#include <array>
#include <future>
#include <iostream>
#include <thread>

#include "bench/local_server.h"
#include "bench/requests/echo.h"
#include "bench/requests/served_table.h"
#include "bench/requests/valkey.h"
#include "bench/scans.h"
#include "bench/table_bench.h"

namespace hashery::bench {
namespace {

constexpr int kBulkCallers = 8;
constexpr int64_t kLoneKeys = 1024;
constexpr int kCrowd = 64;
constexpr int64_t kCrowdKeys = 64;
constexpr int64_t kGpuKeys = int64_t{1} << 24;
// Valkey is no faster with more, and takes a minute to load 100 million.
constexpr int64_t kMostValkeyKeys = 10'000'000;

class ServerBench {
 public:
  explicit ServerBench(Run& run) : run_(run), bulk_keys_(std::min(run.served_keys, kBulkKeys)) {}

  absl::Status MeasureEcho() {
    HASHERY_ASSIGN_OR_RETURN(
        const Daemon echo,
        Daemon::Start(run_, {BesideThisProgram("hashery-bench"), "--serve-echo"}));
    const std::string tcp = echo.address(Route::kTcp);
    HASHERY_RETURN_IF_ERROR(
        Keys("echo.bulk", kBulkCallers, bulk_keys_, EchoCaller(tcp, bulk_keys_)));
    HASHERY_RETURN_IF_ERROR(
        Latency("echo.unix", EchoCaller(echo.address(Route::kUnixSocket), kLoneKeys)));
    HASHERY_RETURN_IF_ERROR(Latency("echo.tcp", EchoCaller(tcp, kLoneKeys)));
    return Calls("echo.crowd", kCrowd, EchoCaller(tcp, kCrowdKeys));
  }

  absl::Status MeasureValkey() {
    HASHERY_ASSIGN_OR_RETURN(const Valkey valkey,
                             Valkey::Start(run_, std::min(run_.served_keys, kMostValkeyKeys)));
    HASHERY_RETURN_IF_ERROR(
        Keys("valkey.bulk", kBulkCallers, kLoneKeys, valkey.Finder(kLoneKeys, false)));
    HASHERY_RETURN_IF_ERROR(Latency("valkey.unix", valkey.Finder(kLoneKeys, true)));
    return Calls("valkey.crowd", kCrowd, valkey.Finder(kCrowdKeys, false));
  }

  absl::Status MeasureHashery(const std::string& device) {
    HASHERY_ASSIGN_OR_RETURN(const ServedTable table,
                             ServedTable::Start(run_, device, run_.served_keys));
    const std::string name = device == "cpu" ? "cpu." : "gpu.";
    HASHERY_RETURN_IF_ERROR(MeasureThroughput(name, table));
    HASHERY_RETURN_IF_ERROR(MeasureLatencies(name, table));
    if (device != "cpu") HASHERY_RETURN_IF_ERROR(MeasureGpuBuffers(table));
    HASHERY_RETURN_IF_ERROR(MeasureDuringLoad(name, table));
    if (run_.beside.empty()) return absl::OkStatus();
    HASHERY_ASSIGN_OR_RETURN(const auto neighbour,
                             ChildProcess::Start(run_.scratch_folder, run_.beside));
    HASHERY_RETURN_IF_ERROR(neighbour->ReadUntil("ready").status());
    return MeasureLatencies(name + "beside.", table);
  }

 private:
  absl::Status MeasureThroughput(const std::string& name, const ServedTable& table) {
    const int64_t bulk = bulk_keys_;
    HASHERY_RETURN_IF_ERROR(
        Keys(name + "bulk", kBulkCallers, bulk, table.Finder(Route::kTcp, bulk)));
    HASHERY_RETURN_IF_ERROR(Calls(name + "crowd", kCrowd, table.Finder(Route::kTcp, kCrowdKeys)));
    HASHERY_RETURN_IF_ERROR(
        Calls(name + "crowd_same_host", kCrowd, table.Finder(Route::kSameHost, kCrowdKeys)));
    HASHERY_RETURN_IF_ERROR(
        Calls(name + "pipelined", 1, table.PipelinedFinder(kCrowdKeys, kCrowd)));
    for (const int callers : {1, 4}) {
      const std::string shared = absl::StrCat(name, "shared_", callers);
      HASHERY_RETURN_IF_ERROR(
          Keys(shared + "_rows", callers, bulk, table.StagedFinder(bulk, Returns::kRowsOnly)));
      HASHERY_RETURN_IF_ERROR(
          Keys(shared + "_values", callers, bulk, table.StagedFinder(bulk, Returns::kValues)));
    }
    return Keys(name + "shared_1_copied", 1, bulk, table.Finder(Route::kSameHost, bulk));
  }

  absl::Status MeasureLatencies(const std::string& name, const ServedTable& table) {
    HASHERY_RETURN_IF_ERROR(Latency(name + "tcp", table.Finder(Route::kTcp, kLoneKeys)));
    HASHERY_RETURN_IF_ERROR(Latency(name + "unix", table.Finder(Route::kUnixSocket, kLoneKeys)));
    HASHERY_RETURN_IF_ERROR(Latency(name + "same_host", table.Finder(Route::kSameHost, kLoneKeys)));
    HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run_));
    const auto voxelizer = [&](Route route) -> NewCaller {
      return [&, route](int /*number*/) -> absl::StatusOr<Action> {
        HASHERY_ASSIGN_OR_RETURN(const Client client, table.daemon().Connect(route));
        return [&scans, client, settings = SecondSettings(), next = size_t{0}]() mutable {
          return client.Voxelize(scans[next++ % scans.size()], settings).status();
        };
      };
    };
    HASHERY_RETURN_IF_ERROR(Latency(name + "voxelize_tcp", voxelizer(Route::kTcp)));
    return Latency(name + "voxelize_same_host", voxelizer(Route::kSameHost));
  }

  absl::Status MeasureGpuBuffers(const ServedTable& table) {
    const int64_t batch = std::min(run_.served_keys, kGpuKeys);
    for (const auto& [returns, name] :
         {std::pair(Returns::kRowsOnly, "rows"), {Returns::kValues, "values"}}) {
      HASHERY_RETURN_IF_ERROR(Keys(absl::StrCat("gpu.buffers_", name), 1, batch,
                                   table.GpuFinder(run_.device, batch, returns)));
      HASHERY_ASSIGN_OR_RETURN(const double seconds, EngineSeconds(batch, returns));
      run_.Report(absl::StrCat("server.gpu.engine_", name),
                  static_cast<double>(batch) / seconds / 1e6, "M keys/s");
    }
    return absl::OkStatus();
  }

  // For the same find in this process.
  absl::StatusOr<double> EngineSeconds(int64_t batch, Returns returns) {
    const int64_t size = run_.served_keys;
    TableSpec spec = KeyAndValueSpec(Durability::kNone);
    if (returns == Returns::kRowsOnly) spec.columns.clear();
    spec.capacity = size;
    HASHERY_ASSIGN_OR_RETURN(TableBench bench, TableBench::Create(run_, "engine", size, spec));
    bench.Use({0, size, size, /*shuffled=*/true});
    HASHERY_RETURN_IF_ERROR(bench.Insert(size));
    bench.Use({0, batch, batch, /*shuffled=*/false});
    return MedianSeconds(run_.device, run_.repeats, [&] { return bench.Find(); });
  }

  absl::Status MeasureDuringLoad(const std::string& name, const ServedTable& table) {
    constexpr std::array kRoutes = {std::pair(Route::kTcp, "tcp"),
                                    std::pair(Route::kSameHost, "same_host")};
    for (const auto& [loads_by, load_word] : kRoutes) {
      const std::string during = absl::StrCat(name, "during_", load_word, "_load.");
      auto load =
          std::async(std::launch::async, Drive, 2, 3 * run_.seconds, table.BulkLoader(loads_by));
      std::this_thread::sleep_for(std::chrono::duration<double>(run_.seconds * 0.6));
      for (const auto& [route, word] : kRoutes) {
        HASHERY_RETURN_IF_ERROR(Latency(during + word, table.Finder(route, kLoneKeys)));
      }
      HASHERY_ASSIGN_OR_RETURN(const Traffic loaded, load.get());
      run_.Report("server." + during + "loaded", loaded.calls_per_second * kBulkKeys / 1e6,
                  "M keys/s");
    }
    return absl::OkStatus();
  }

  absl::Status Keys(const std::string& name, int callers, int64_t batch, const NewCaller& caller) {
    HASHERY_ASSIGN_OR_RETURN(const Traffic traffic, Drive(callers, run_.seconds, caller));
    run_.Report("server." + name, traffic.calls_per_second * static_cast<double>(batch) / 1e6,
                "M keys/s");
    return absl::OkStatus();
  }

  absl::Status Calls(const std::string& name, int callers, const NewCaller& caller) {
    HASHERY_ASSIGN_OR_RETURN(const Traffic traffic, Drive(callers, run_.seconds, caller));
    run_.Report("server." + name, traffic.calls_per_second / 1e3, "k calls/s");
    return absl::OkStatus();
  }

  absl::Status Latency(const std::string& name, const NewCaller& caller) {
    HASHERY_ASSIGN_OR_RETURN(const Traffic traffic, Drive(1, run_.seconds, caller));
    run_.Report("server." + name + ".median", traffic.Microseconds(0.5), "us");
    run_.Report("server." + name + ".p99", traffic.Microseconds(0.99), "us");
    return absl::OkStatus();
  }

  Run& run_;
  const int64_t bulk_keys_;
};

}  // namespace

absl::Status MeasureServer(Run& run) {
  ServerBench bench(run);
  HASHERY_RETURN_IF_ERROR(bench.MeasureEcho());
  return bench.MeasureHashery(run.device.name());
}

absl::Status MeasureRivals(Run& run) {
  ServerBench bench(run);
  if (!run.device.is_cpu()) HASHERY_RETURN_IF_ERROR(bench.MeasureHashery("cpu"));
  if (!run.valkey.empty()) return bench.MeasureValkey();
  std::cerr << "Valkey is left out: install valkey-server or redis-server, or give --valkey\n";
  return absl::OkStatus();
}

}  // namespace hashery::bench
