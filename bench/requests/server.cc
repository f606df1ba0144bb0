// What a caller in another process sees, beside an echo, Valkey and the CPU device.
#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <thread>

#include "bench/local_server.h"
#include "bench/requests/echo.h"
#include "bench/requests/served_table.h"
#include "bench/scans.h"
#include "bench/table_bench.h"

namespace hashery::bench {
namespace {

constexpr int kBulkCallers = 8;
constexpr int64_t kLoneKeys = 1024;
constexpr int kCrowd = 64;
constexpr int64_t kCrowdKeys = 64;
constexpr int64_t kGpuKeys = int64_t{1} << 24;

// Takes the scans in rotation, from the caller's own memory or from staging buffers.
NewCaller Voxelizer(const ServedTable& server, Route route, const std::vector<Tensor>& scans,
                    bool are_staged) {
  return [=, &server, &scans](int /*number*/) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const Client client, server.Connect(route));
    std::vector<TensorView> views;
    for (const Tensor& scan : scans) {
      views.push_back(scan.view());
      if (!are_staged) continue;
      HASHERY_ASSIGN_OR_RETURN(const StagingTensor staged, client.Allocate(scan.type));
      std::memcpy(staged.data.data(), scan.data.data(), scan.data.size());
      views.back() = staged.view();
    }
    return [views, client, settings = SecondSettings(), next = size_t{0}]() mutable {
      return client.Voxelize(views[next++ % views.size()], settings).status();
    };
  };
}

// Moves the mean bytes of the scans, and of the tensors that voxelizing them returns.
absl::StatusOr<NewCaller> EchoOfVoxelizer(const Echo& echo, const ServedTable& server,
                                          const std::vector<Tensor>& scans) {
  HASHERY_ASSIGN_OR_RETURN(const Client client, server.Connect(Route::kTcp));
  size_t sent = 0;
  size_t returned = 0;
  for (const Tensor& scan : scans) {
    HASHERY_ASSIGN_OR_RETURN(const VoxelizeReply reply,
                             client.Voxelize(scan.view(), SecondSettings()));
    sent += scan.data.size();
    for (const SharedTensor* tensor :
         {&reply.voxel_coords, &reply.point_indices, &reply.point_row_splits, &reply.batch_splits,
          &reply.voxels, &reply.counts, &reply.means, &reply.point_voxels}) {
      returned += tensor->data.size();
    }
  }
  return echo.Caller(Route::kTcp, sent / scans.size(), returned / scans.size());
}

class ServerBench {
 public:
  ServerBench(Run& run, const Contenders& contenders, const std::vector<Echo>& echoes)
      : run_(run), tables_(contenders.tables), valkey_(contenders.valkey), echoes_(echoes) {}

  absl::Status MeasureBulk() {
    const int64_t bulk = std::min(run_.served_keys, kBulkKeys);
    AddFinders("bulk", Route::kTcp, bulk);
    if (valkey_) Add("valkey", "bulk", valkey_->Finder(kLoneKeys, false), kLoneKeys);
    HASHERY_RETURN_IF_ERROR(Hold(Score::kKeys, kBulkCallers));
    for (const int callers : {1, 4}) {
      const std::string job = absl::StrCat("shared_", callers);
      for (const ServedTable& table : tables_) {
        Add(table.name(), job + "_values", table.StagedFinder(bulk, Returns::kValues), bulk);
        if (callers > 1) continue;
        Add(table.name(), job + "_rows", table.StagedFinder(bulk, Returns::kRowsOnly), bulk);
        Add(table.name(), job + "_copied", table.Finder(Route::kSameHost, bulk), bulk);
      }
      HASHERY_RETURN_IF_ERROR(Hold(Score::kKeys, callers));
    }
    return absl::OkStatus();
  }

  absl::Status MeasureSmallCalls() {
    AddFinders("crowd", Route::kTcp, kCrowdKeys);
    AddFinders("crowd_same_host", Route::kSameHost, kCrowdKeys);
    if (valkey_) Add("valkey", "crowd", valkey_->Finder(kCrowdKeys, false));
    HASHERY_RETURN_IF_ERROR(Hold(Score::kCalls, kCrowd));
    for (const ServedTable& table : tables_) {
      Add(table.name(), "pipelined", table.PipelinedFinder(kCrowdKeys, kCrowd));
    }
    return Hold(Score::kCalls, 1);
  }

  absl::Status MeasureLatencies(const std::string& when) {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run_));
    AddFinders(when + "unix", Route::kUnixSocket, kLoneKeys);
    AddFinders(when + "same_host", Route::kSameHost, kLoneKeys);
    for (const ServedTable& table : tables_) {
      Add(table.name(), when + "voxelize_same_host",
          Voxelizer(table, Route::kSameHost, scans, false));
      if (!when.empty()) continue;
      Add(table.name(), "voxelize_staged", Voxelizer(table, Route::kSameHost, scans, true));
      Add(table.name(), "voxelize_tcp", Voxelizer(table, Route::kTcp, scans, false));
    }
    if (!when.empty()) return Hold(Score::kLatency, 1);
    for (const Echo& echo : echoes_) {
      HASHERY_ASSIGN_OR_RETURN(NewCaller caller, EchoOfVoxelizer(echo, tables_.front(), scans));
      Add(echo.name(), "voxelize_tcp", std::move(caller));
    }
    AddFinders("tcp", Route::kTcp, kLoneKeys);
    if (valkey_) {
      Add("valkey", "unix", valkey_->Finder(kLoneKeys, true));
      Add("valkey", "tcp", valkey_->Finder(kLoneKeys, false));
    }
    return Hold(Score::kLatency, 1);
  }

  absl::Status MeasureBesideNeighbour() {
    const auto neighbour = ChildProcess::Start(run_.scratch_folder, run_.beside);
    const absl::Status ready =
        neighbour.ok() ? (*neighbour)->ReadUntil("ready").status() : neighbour.status();
    if (ready.ok()) return MeasureLatencies("beside.");
    run_.LeaveOut("the command to measure beside", ready);
    return absl::OkStatus();
  }

  absl::Status MeasureGpuBuffers() {
    const int64_t batch = std::min(run_.served_keys, kGpuKeys);
    for (const auto& [returns, name] :
         {std::pair(Returns::kRowsOnly, "rows"), {Returns::kValues, "values"}}) {
      Add("gpu", absl::StrCat("buffers_", name),
          tables_.front().GpuFinder(run_.device, batch, returns), batch);
      HASHERY_RETURN_IF_ERROR(Hold(Score::kKeys, 1));
      HASHERY_ASSIGN_OR_RETURN(const double seconds, EngineSeconds(batch, returns));
      run_.Report(absl::StrCat("server.gpu.engine_", name),
                  static_cast<double>(batch) / seconds / 1e6, "M keys/s");
    }
    return absl::OkStatus();
  }

  absl::Status MeasureDuringLoad(const ServedTable& table) {
    constexpr std::array kRoutes = {std::pair(Route::kTcp, "tcp"),
                                    std::pair(Route::kSameHost, "same_host")};
    for (const auto& [loads_by, load_word] : kRoutes) {
      const std::string during = absl::StrCat("during_", load_word, "_load.");
      HASHERY_ASSIGN_OR_RETURN(const Crowd loaders, Crowd::Connect(2, table.BulkLoader(loads_by)));
      auto load = std::async(std::launch::async, [&] { return loaders.Drive(3 * run_.seconds); });
      std::this_thread::sleep_for(std::chrono::duration<double>(run_.seconds * 0.6));
      for (const auto& [route, word] : kRoutes) {
        Add(table.name(), during + word, table.Finder(route, kLoneKeys));
      }
      HASHERY_RETURN_IF_ERROR(Hold(Score::kLatency, 1));
      HASHERY_ASSIGN_OR_RETURN(const Traffic loaded, load.get());
      ReportScore(run_, Score::kKeys, {NameOf(table.name(), during + "loaded"), nullptr, kBulkKeys},
                  loaded);
    }
    return absl::OkStatus();
  }

 private:
  static std::string NameOf(const std::string& who, const std::string& job) {
    return absl::StrCat("server.", who, ".", job);
  }

  void Add(const std::string& who, const std::string& job, NewCaller caller, int64_t keys = 0) {
    entrants_.push_back({NameOf(who, job), std::move(caller), keys});
  }

  // Each table's, and over gRPC each echo's.
  void AddFinders(const std::string& job, Route route, int64_t keys) {
    for (const ServedTable& table : tables_)
      Add(table.name(), job, table.Finder(route, keys), keys);
    if (route == Route::kSameHost) return;
    for (const Echo& echo : echoes_) Add(echo.name(), job, echo.Finder(route, keys), keys);
  }

  // A contest of those that were added since the last.
  absl::Status Hold(Score score, int callers) {
    return Contest(run_, score, callers, run_.seconds, std::exchange(entrants_, {}));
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

  Run& run_;
  const std::vector<ServedTable>& tables_;
  const std::optional<Valkey>& valkey_;
  const std::vector<Echo>& echoes_;
  std::vector<Entrant> entrants_;
};

}  // namespace

absl::Status MeasureServer(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const Contenders contenders, Contenders::Start(run));
  std::vector<Echo> echoes;
  for (const EchoKind kind : {EchoKind::kEventLoop, EchoKind::kCallback}) {
    HASHERY_ASSIGN_OR_RETURN(Echo echo, Echo::Start(run, kind));
    echoes.push_back(std::move(echo));
  }
  ServerBench bench(run, contenders, echoes);
  HASHERY_RETURN_IF_ERROR(bench.MeasureBulk());
  HASHERY_RETURN_IF_ERROR(bench.MeasureSmallCalls());
  HASHERY_RETURN_IF_ERROR(bench.MeasureLatencies(""));
  if (!run.device.is_cpu()) HASHERY_RETURN_IF_ERROR(bench.MeasureGpuBuffers());
  if (!run.beside.empty()) HASHERY_RETURN_IF_ERROR(bench.MeasureBesideNeighbour());
  // Last, since a load leaves work for the disk.
  for (const ServedTable& table : contenders.tables) {
    HASHERY_RETURN_IF_ERROR(bench.MeasureDuringLoad(table));
  }
  return absl::OkStatus();
}

}  // namespace hashery::bench
