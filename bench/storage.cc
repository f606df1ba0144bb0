#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>
#include <random>
#include <vector>

#include "bench/local_server.h"
#include "bench/requests/daemon.h"
#include "bench/requests/traffic.h"
#include "engine/storage/file_system.h"

namespace hashery::bench {
namespace {

namespace fs = std::filesystem;
using Times = absl::StatusOr<std::vector<double>>;

constexpr int64_t kRowBytes = 2 * sizeof(uint64_t);
constexpr int64_t kPieceBytes = int64_t{4} << 20;
constexpr int kBulkWriters = 8;
constexpr int kSmallWriters = 64;
constexpr int64_t kSmallKeys = 64;
constexpr int64_t kFindKeys = 1024;
// The disk's speed wanders, so each figure is the median of this many rounds beside it.
constexpr int kMostRounds = 3;

// Random, since a disk may compress.
std::vector<uint64_t> RandomWords(int64_t bytes) {
  std::vector<uint64_t> words(bytes / sizeof(uint64_t));
  std::ranges::generate(words, std::mt19937_64());
  return words;
}

// It has no name, and so goes when it is closed.
absl::StatusOr<std::unique_ptr<File>> ScratchFile(const fs::path& folder) {
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                           LocalFileSystem().Open(folder / "scratch", OpenMode::kCreateEmpty));
  HASHERY_RETURN_IF_ERROR(LocalFileSystem().Remove(file->path()));
  return file;
}

// Drops the files under the folder from the page cache. They must have been flushed.
void EvictFromCache(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const int descriptor = open(entry.path().c_str(), O_RDONLY | O_CLOEXEC);
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    close(descriptor);
  }
}

// These three give the disk's own seconds, with nothing of Hashery in the way.

// One stream to a new file, until it is on disk. It either starts each piece on its way at once, or
// leaves that to the final flush.
absl::StatusOr<double> TimeSequentialWrite(const fs::path& folder, int64_t bytes,
                                           bool starts_early) {
  const std::vector<uint64_t> piece = RandomWords(kPieceBytes);
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, ScratchFile(folder));
  const double start = Now();
  for (int64_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const int64_t length = std::min(kPieceBytes, bytes - offset);
    HASHERY_RETURN_IF_ERROR(file->Write(offset, std::as_bytes(std::span(piece)).first(length)));
    if (starts_early) file->StartSyncing(offset, length);
  }
  HASHERY_RETURN_IF_ERROR(file->Sync());
  return Now() - start;
}

// The median for 4 KiB.
absl::StatusOr<double> TimeAppendAndFlush(const fs::path& folder) {
  constexpr int64_t kBytes = 4096;
  constexpr int kAppends = 200;
  const std::vector<uint64_t> piece = RandomWords(kBytes);
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, ScratchFile(folder));
  std::vector<double> times;
  for (int i = 0; i < kAppends; ++i) {
    const double start = Now();
    HASHERY_RETURN_IF_ERROR(file->Write(i * kBytes, std::as_bytes(std::span(piece))));
    HASHERY_RETURN_IF_ERROR(file->Sync());
    times.push_back(Now() - start);
  }
  return Quantile(times, 0.5);
}

// Every file under the folder, from the disk and not the page cache.
absl::StatusOr<double> TimeSequentialRead(const fs::path& folder) {
  EvictFromCache(folder);
  std::vector<std::byte> piece(kPieceBytes);
  const double start = Now();
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    HASHERY_ASSIGN_OR_RETURN(const auto file,
                             LocalFileSystem().Open(entry.path(), OpenMode::kRead));
    HASHERY_ASSIGN_OR_RETURN(const int64_t size, file->Size());
    for (int64_t offset = 0; offset < size; offset += kPieceBytes) {
      HASHERY_RETURN_IF_ERROR(
          file->Read(offset, std::span(piece).first(std::min(kPieceBytes, size - offset))));
    }
  }
  return Now() - start;
}

// One `sync` table of 16-byte rows, through a real server.
class StorageBench {
 public:
  StorageBench(Run& run, LocalServer& server)
      : run_(run),
        server_(server),
        rows_(run.keys * 3 / 2),
        rounds_(std::min(run.repeats, kMostRounds)) {}

  absl::Status MeasureBulkInserts() {
    HASHERY_ASSIGN_OR_RETURN(const Client client, Connect());
    std::array<std::vector<double>, 2> disk;
    std::vector<double> inserts;
    for (int round = 0; round < rounds_; ++round) {
      if (round > 0) HASHERY_RETURN_IF_ERROR(client.Delete("bench"));
      for (const bool starts_early : {false, true}) {
        HASHERY_ASSIGN_OR_RETURN(
            disk.at(starts_early).emplace_back(),
            TimeSequentialWrite(server_.folder(), rows_ * kRowBytes, starts_early));
      }
      HASHERY_RETURN_IF_ERROR(
          client.CreateTable("bench", KeyAndValueSpec(Durability::kSync)).status());
      HASHERY_ASSIGN_OR_RETURN(inserts.emplace_back(), TimeLoad());
    }
    run_.Report("storage.rows", static_cast<double>(rows_), "rows");
    Compare("write", "bulk_insert", std::min(Quantile(disk[0], 0.5), Quantile(disk[1], 0.5)),
            Quantile(inserts, 0.5));
    return absl::OkStatus();
  }

  absl::Status MeasureRecovery(const std::string& source) {
    std::vector<double> reads;
    std::vector<double> recoveries;
    for (int round = 0; round < rounds_; ++round) {
      HASHERY_RETURN_IF_ERROR(server_.Stop());
      HASHERY_ASSIGN_OR_RETURN(reads.emplace_back(), TimeSequentialRead(server_.folder()));
      EvictFromCache(server_.folder());
      const double start = Now();
      HASHERY_RETURN_IF_ERROR(server_.Resume());
      recoveries.push_back(Now() - start);
    }
    Compare("read_" + source, "recovery_from_" + source, Quantile(reads, 0.5),
            Quantile(recoveries, 0.5));
    return Find([](size_t calls) { return calls < 1; }).status();
  }

  absl::Status Snapshot() const {
    HASHERY_ASSIGN_OR_RETURN(const Client client, Connect());
    return client.Snapshot("bench").status();
  }

  // For the latencies. All of gRPC's threads in one process share a poller, so a client that waits
  // there would delay the server.
  absl::Status MoveServerToOwnProcess() {
    HASHERY_RETURN_IF_ERROR(server_.Stop());
    HASHERY_ASSIGN_OR_RETURN(
        daemon_, Daemon::Start(run_, {BesideThisProgram("hasheryd"), "--device", run_.device.name(),
                                      "--data-dir", fs::absolute(server_.folder()), "--listen",
                                      "127.0.0.1:0"}));
    return absl::OkStatus();
  }

  absl::Status MeasureFindsBesideSnapshots() {
    const size_t usual_calls = size_t{1000} * run_.repeats;
    HASHERY_ASSIGN_OR_RETURN(const auto usual,
                             Find([=](size_t calls) { return calls < usual_calls; }));
    HASHERY_ASSIGN_OR_RETURN(const auto snapshots, StartSnapshots());
    std::atomic<bool> is_done = false;
    auto finds = std::async(std::launch::async, [&] {
      return Find([&](size_t calls) { return calls == 0 || !is_done; });
    });
    const double start = Now();
    absl::Status status = snapshots->ReadUntil("done").status();
    const double seconds = (Now() - start) / rounds_;
    is_done = true;
    HASHERY_ASSIGN_OR_RETURN(const std::vector<double> beside, finds.get());
    run_.Report("storage.snapshot", GigabytesPerSecond(seconds), "GB/s");
    run_.Report("storage.find_p99", Quantile(usual, 0.99) * 1e6, "us");
    run_.Report("storage.find_p99_during_snapshot", Quantile(beside, 0.99) * 1e6, "us");
    run_.Report("storage.find_max_during_snapshot", std::ranges::max(beside) * 1e6, "us");
    return status;
  }

  absl::Status MeasureSmallWriters(int writers) {
    HASHERY_ASSIGN_OR_RETURN(const Client client, Connect());
    HASHERY_ASSIGN_OR_RETURN(const ServerInfo before, client.Info());
    const auto write = [&](const TableHandle& table) -> Times {
      std::vector<double> times;
      for (int call = 0; call < 50 * run_.repeats; ++call) {
        const double start = Now();
        HASHERY_RETURN_IF_ERROR(InsertNumbered(table, next_key_.fetch_add(kSmallKeys), kSmallKeys));
        times.push_back(Now() - start);
      }
      return times;
    };
    const double start = Now();
    HASHERY_ASSIGN_OR_RETURN(const auto times, RunWriters(writers, write));
    const auto calls = static_cast<double>(times.size());
    const std::string name = absl::StrCat("storage.insert_", writers, "x", kSmallKeys, ".");
    run_.Report(name + "calls", calls / (Now() - start), "1/s");
    run_.Report(name + "median", Quantile(times, 0.5) * 1e6, "us");
    HASHERY_ASSIGN_OR_RETURN(const ServerInfo after, client.Info());
    run_.Report(name + "requests_per_flush",
                calls / static_cast<double>(after.counters.log_syncs - before.counters.log_syncs),
                "requests");
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<double> TimeLoad() {
    next_key_ = 0;
    const auto load = [this](const TableHandle& table) -> Times {
      for (int64_t first = 0; (first = next_key_.fetch_add(kBulkKeys)) < rows_;) {
        HASHERY_RETURN_IF_ERROR(InsertNumbered(table, first, std::min(kBulkKeys, rows_ - first)));
      }
      return std::vector<double>();
    };
    const double start = Now();
    HASHERY_RETURN_IF_ERROR(RunWriters(kBulkWriters, load).status());
    return Now() - start;
  }

  // One for each round, from another process, which prints "done" after the last.
  absl::StatusOr<std::unique_ptr<ChildProcess>> StartSnapshots() const {
    if (!daemon_) return absl::FailedPreconditionError("the server has no process of its own");
    constexpr const char* kScript =
        R"(for _ in $(seq "$2"); do "$0" snapshot bench --server "$1" || exit; done; echo done)";
    return ChildProcess::Start(run_.scratch_folder,
                               {"sh", "-c", kScript, BesideThisProgram("hashery"),
                                daemon_->address(Route::kTcp), absl::StrCat(rounds_)});
  }

  absl::StatusOr<Client> Connect() const {
    return daemon_ ? daemon_->Connect(Route::kTcp) : server_.Connect();
  }

  absl::StatusOr<TableHandle> Open() const {
    HASHERY_ASSIGN_OR_RETURN(const Client client, Connect());
    return client.OpenTable("bench");
  }

  // Runs each writer on a thread and a connection of its own, and joins the times that they return.
  Times RunWriters(int count, const std::function<Times(const TableHandle&)>& writer) const {
    const auto run = [&]() -> Times {
      HASHERY_ASSIGN_OR_RETURN(const TableHandle table, Open());
      return writer(table);
    };
    std::vector<std::future<Times>> threads(count);
    for (auto& thread : threads) thread = std::async(std::launch::async, run);
    std::vector<double> times;
    for (auto& thread : threads) {
      HASHERY_ASSIGN_OR_RETURN(const std::vector<double> own, thread.get());
      times.insert(times.end(), own.begin(), own.end());
    }
    return times;
  }

  // Finds a batch of random keys for as long as `goes_on`, and returns each call's time.
  Times Find(const std::function<bool(size_t calls)>& goes_on) const {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, Open());
    std::vector<uint64_t> keys(kFindKeys);
    FillWithKeys(keys, rows_, /*seed=*/0);
    std::vector<double> times;
    while (goes_on(times.size())) {
      const double start = Now();
      HASHERY_ASSIGN_OR_RETURN(const FindReply found, table.Find(TensorView::Of(keys)));
      times.push_back(Now() - start);
      if (!std::ranges::equal(found.column("value")->values<uint64_t>(), keys)) {
        return absl::InternalError("a find through the server gave wrong values");
      }
    }
    return times;
  }

  // Of the rows' own bytes.
  double GigabytesPerSecond(double seconds) const {
    return static_cast<double>(rows_ * kRowBytes) / seconds / 1e9;
  }

  void Compare(const std::string& ceiling, const std::string& name, double disk_seconds,
               double seconds) {
    run_.Report("storage.disk_" + ceiling, GigabytesPerSecond(disk_seconds), "GB/s");
    run_.Report("storage." + name, GigabytesPerSecond(seconds), "GB/s");
    run_.Report("storage." + name + "_share", disk_seconds / seconds, "of the disk");
  }

  Run& run_;
  LocalServer& server_;
  std::optional<Daemon> daemon_;
  const int64_t rows_;
  const int rounds_;
  std::atomic<int64_t> next_key_ = 0;
};

}  // namespace

absl::Status MeasureStorage(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<LocalServer> server, LocalServer::Start(run));
  StorageBench bench(run, *server);
  HASHERY_RETURN_IF_ERROR(bench.MeasureBulkInserts());
  HASHERY_RETURN_IF_ERROR(bench.MeasureRecovery("log"));
  HASHERY_RETURN_IF_ERROR(bench.Snapshot());
  HASHERY_RETURN_IF_ERROR(bench.MeasureRecovery("snapshot"));
  HASHERY_RETURN_IF_ERROR(bench.MoveServerToOwnProcess());
  HASHERY_RETURN_IF_ERROR(bench.MeasureFindsBesideSnapshots());
  HASHERY_ASSIGN_OR_RETURN(const double flush, TimeAppendAndFlush(server->folder()));
  run.Report("storage.disk_append_and_flush", flush * 1e6, "us");
  HASHERY_RETURN_IF_ERROR(bench.MeasureSmallWriters(1));
  return bench.MeasureSmallWriters(kSmallWriters);
}

}  // namespace hashery::bench
