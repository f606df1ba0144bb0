#include "server/server.h"

#include <algorithm>
#include <future>
#include <random>

#include "bench/measure.h"
#include "bench/scans.h"
#include "bench/steps.h"
#include "client/cpp/client.h"

namespace hashery::bench {
namespace {

constexpr int64_t kMostKeys = int64_t{1} << 22;
constexpr int64_t kBulkKeys = int64_t{1} << 20;

// A real server and real clients in this process, over loopback TCP.
class ServerBench {
 public:
  ServerBench(Run& run, std::string address)
      : run_(run), address_(std::move(address)), size_(std::min(run.keys, kMostKeys)) {}

  absl::Status Load(const Client& client) {
    HASHERY_ASSIGN_OR_RETURN(
        const TableHandle table,
        client.CreateTable("bench", {{DType::kUint64}, {{"value", {DType::kUint64}}}}));
    std::vector<uint64_t> keys(size_);
    for (int64_t i = 0; i < size_; ++i) keys[i] = Numbering::KeyOf(i);
    const double start = Now();
    for (int64_t at = 0; at < size_; at += kBulkKeys) {
      const auto part =
          TensorView::Of(std::span(keys).subspan(at, std::min(kBulkKeys, size_ - at)));
      HASHERY_RETURN_IF_ERROR(table.Insert(part, {{"value", part}}).status());
    }
    run_.Report("server.load.keys", static_cast<double>(size_) / (Now() - start) / 1e6, "M/s");
    return absl::OkStatus();
  }

  // Each caller has its own connection and makes one call after another.
  absl::Status MeasureFind(const Client& client, int callers, int64_t batch, int calls) {
    HASHERY_ASSIGN_OR_RETURN(const ServerInfo before, client.Info());
    std::vector<std::future<absl::StatusOr<std::vector<double>>>> threads;
    threads.reserve(callers);
    const double start = Now();
    for (int caller = 0; caller < callers; ++caller) {
      threads.push_back(std::async(std::launch::async,
                                   [=, this] { return FindAgainAndAgain(caller, batch, calls); }));
    }
    std::vector<double> times;
    for (auto& thread : threads) {
      HASHERY_ASSIGN_OR_RETURN(const std::vector<double> own, thread.get());
      times.insert(times.end(), own.begin(), own.end());
    }
    const double calls_per_second = static_cast<double>(times.size()) / (Now() - start);
    HASHERY_ASSIGN_OR_RETURN(const ServerInfo after, client.Info());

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

  absl::Status MeasureVoxelize(const Client& client) {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run_));
    std::vector<double> times;
    for (int call = 0; call < 10 * run_.repeats; ++call) {
      const double start = Now();
      HASHERY_RETURN_IF_ERROR(
          client.Voxelize(scans[call % scans.size()].view(), SecondSettings()).status());
      times.push_back(Now() - start);
    }
    run_.Report("server.voxelize.median", Quantile(times, 0.5) * 1e3, "ms");
    return absl::OkStatus();
  }

 private:
  // Returns the time of each call.
  absl::StatusOr<std::vector<double>> FindAgainAndAgain(int seed, int64_t batch, int calls) const {
    HASHERY_ASSIGN_OR_RETURN(const Client client, Client::Connect(address_));
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable("bench"));
    std::mt19937_64 random(seed);
    std::vector<uint64_t> keys(batch);
    for (uint64_t& key : keys) key = Numbering::KeyOf(static_cast<int64_t>(random() % size_));
    std::vector<double> times;
    for (int call = 0; call < calls; ++call) {
      const double start = Now();
      HASHERY_ASSIGN_OR_RETURN(const FindReply found, table.Find(TensorView::Of(keys)));
      times.push_back(Now() - start);
      if (!std::ranges::equal(found.column("value")->values<uint64_t>(), keys)) {
        return absl::InternalError("a find through the server gave wrong values");
      }
    }
    return times;
  }

  Run& run_;
  const std::string address_;
  const int64_t size_;
};

}  // namespace

absl::Status MeasureServer(Run& run) {
  Runtime runtime(run.device);
  HASHERY_ASSIGN_OR_RETURN(const ListenAddress any_port, ListenAddress::Parse("127.0.0.1:0"));
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                           Server::Start(runtime, {any_port}));
  const std::string address = server->addresses().front().ToString();
  HASHERY_ASSIGN_OR_RETURN(const Client client, Client::Connect(address));

  ServerBench bench(run, address);
  HASHERY_RETURN_IF_ERROR(bench.Load(client));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind(client, 1, 1024, 200 * run.repeats));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind(client, 64, 64, 100 * run.repeats));
  HASHERY_RETURN_IF_ERROR(
      bench.MeasureFind(client, 8, std::min(run.keys, kBulkKeys), 2 * run.repeats));
  return bench.MeasureVoxelize(client);
}

}  // namespace hashery::bench
