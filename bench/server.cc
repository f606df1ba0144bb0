#include <algorithm>

#include "bench/local_server.h"
#include "bench/scans.h"

namespace hashery::bench {
namespace {

constexpr int64_t kMostServedKeys = int64_t{1} << 22;

class ServerBench {
 public:
  ServerBench(Run& run, const LocalServer& server, Client client)
      : run_(run),
        server_(server),
        client_(std::move(client)),
        size_(std::min(run.keys, kMostServedKeys)) {}

  absl::Status Load() {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table,
                             client_.CreateTable("bench", KeyAndValueSpec(Durability::kSync)));
    for (int64_t at = 0; at < size_; at += kBulkKeys) {
      HASHERY_RETURN_IF_ERROR(InsertNumbered(table, at, std::min(kBulkKeys, size_ - at)));
    }
    return absl::OkStatus();
  }

  // Each caller makes one call after another.
  absl::Status MeasureFind(int callers, int64_t batch, size_t calls) {
    HASHERY_ASSIGN_OR_RETURN(const ServerInfo before, client_.Info());
    const double start = Now();
    const Caller find = [&](int caller, const TableHandle& table) {
      return FindWhile(table, caller, size_, batch, [=](size_t made) { return made < calls; });
    };
    HASHERY_ASSIGN_OR_RETURN(const std::vector<double> times,
                             RunCallers(server_, "bench", callers, find));
    const double calls_per_second = static_cast<double>(times.size()) / (Now() - start);
    HASHERY_ASSIGN_OR_RETURN(const ServerInfo after, client_.Info());

    const std::string name = absl::StrCat("server.find_", callers, "x", batch, ".");
    run_.Report(name + "keys", calls_per_second * static_cast<double>(batch) / 1e6, "M/s");
    run_.Report(name + "calls", calls_per_second, "1/s");
    run_.Report(name + "median", Quantile(times, 0.5) * 1e6, "us");
    run_.Report(name + "p99", Quantile(times, 0.99) * 1e6, "us");
    run_.Report(name + "requests_per_launch",
                static_cast<double>(after.counters.requests - before.counters.requests) /
                    static_cast<double>(after.counters.launches - before.counters.launches),
                "requests");
    return absl::OkStatus();
  }

  absl::Status MeasureVoxelize() {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run_));
    std::vector<double> times;
    for (int call = 0; call < 10 * run_.repeats; ++call) {
      const double start = Now();
      HASHERY_RETURN_IF_ERROR(
          client_.Voxelize(scans[call % scans.size()].view(), SecondSettings()).status());
      times.push_back(Now() - start);
    }
    run_.Report("server.voxelize.median", Quantile(times, 0.5) * 1e3, "ms");
    return absl::OkStatus();
  }

 private:
  Run& run_;
  const LocalServer& server_;
  const Client client_;
  const int64_t size_;
};

}  // namespace

absl::Status MeasureServer(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<LocalServer> server, LocalServer::Start(run));
  HASHERY_ASSIGN_OR_RETURN(Client client, server->Connect());
  ServerBench bench(run, *server, std::move(client));
  const size_t repeats = run.repeats;
  HASHERY_RETURN_IF_ERROR(bench.Load());
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind(1, 1024, 200 * repeats));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind(64, 64, 100 * repeats));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind(8, std::min(run.keys, kBulkKeys), 2 * repeats));
  return bench.MeasureVoxelize();
}

}  // namespace hashery::bench
