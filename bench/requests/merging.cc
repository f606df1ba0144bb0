// What merging gains, with no transport: 64 small finds are always in flight at a runtime.
#include <array>
#include <atomic>
#include <filesystem>
#include <future>

#include "bench/local_server.h"
#include "bench/requests/child_process.h"
#include "bench/requests/traffic.h"
#include "engine/runtime/runtime.h"
#include "engine/storage/data_directory.h"

namespace hashery::bench {
namespace {

constexpr int kSubmitters = 4;
constexpr size_t kFindsOfEach = 16;
constexpr int64_t kKeysOfAFind = 64;

template <typename Result, typename Request>
absl::Status SubmitAndWait(Runtime& runtime, const Request& request) {
  const auto done = std::make_shared<std::promise<absl::Status>>();
  runtime.Submit(
      request, [done](const absl::StatusOr<Result>& result) { done->set_value(result.status()); });
  return done->get_future().get();
}

// It polls, since waking 64 threads would cost more than all that is measured.
class Submitter {
 public:
  Submitter(Runtime& runtime, int64_t size, int seed)
      : runtime_(runtime), batches_(kKeysOfAFind, size, seed) {}
  Submitter(const Submitter&) = delete;
  Submitter& operator=(const Submitter&) = delete;
  ~Submitter() {
    for (const Slot& slot : slots_) Await(slot);
  }

  absl::Status ReplaceOldest() {
    Slot& slot = slots_.at(next_++ % slots_.size());
    Await(slot);
    HASHERY_RETURN_IF_ERROR(slot.result.status());
    const std::vector<ColumnView>& columns = slot.result->columns;
    if (!columns.empty() &&
        !std::ranges::equal(columns.front().values.data, std::as_bytes(slot.keys))) {
      return absl::InternalError("a merged find gave wrong values");
    }
    slot.result = TableResult();
    slot.keys = batches_.Next();
    slot.is_in_flight = true;
    runtime_.Submit({TableRequest::Verb::kFind, "bench", TensorView::Of(slot.keys)},
                    [&slot](absl::StatusOr<TableResult> result) {
                      slot.result = std::move(result);
                      slot.is_in_flight = false;
                    });
    return absl::OkStatus();
  }

 private:
  struct Slot {
    std::span<const uint64_t> keys;
    absl::StatusOr<TableResult> result = TableResult();
    std::atomic<bool> is_in_flight = false;
  };

  static void Await(const Slot& slot) {
    while (slot.is_in_flight) std::this_thread::yield();
  }

  Runtime& runtime_;
  KeyBatches batches_;
  std::array<Slot, kFindsOfEach> slots_;
  size_t next_ = 0;
};

absl::Status MeasureBatcher(Run& run, const std::string& folder, const std::string& name,
                            int64_t most_merged) {
  HASHERY_ASSIGN_OR_RETURN(const auto directory, DataDirectory::Open(folder + "/" + name));
  Runtime runtime(run.device, *directory, {.batcher = {.max_merged_jobs = most_merged}});
  HASHERY_RETURN_IF_ERROR(runtime.Recover());
  const int64_t size = run.served_keys;
  HASHERY_RETURN_IF_ERROR(SubmitAndWait<SessionInfo>(
      runtime, CreateRequest{"bench", SessionSpec::Of(KeyAndValueSpec(Durability::kNone))}));
  for (int64_t at = 0; at < size; at += kBulkKeys) {
    const std::vector<uint64_t> keys = NumberedKeys(at, std::min(kBulkKeys, size - at));
    const TensorView view = TensorView::Of(keys);
    HASHERY_RETURN_IF_ERROR(SubmitAndWait<TableResult>(
        runtime, TableRequest{TableRequest::Verb::kInsert, "bench", view, {{"value", view}}}));
  }
  const Counters before = runtime.Info()->counters;
  const NewCaller submitter = [&](int number) -> absl::StatusOr<Action> {
    return
        [own = std::make_shared<Submitter>(runtime, size, number)] { return own->ReplaceOldest(); };
  };
  HASHERY_ASSIGN_OR_RETURN(const Traffic traffic, Drive(kSubmitters, run.seconds, submitter));
  const Counters after = runtime.Info()->counters;
  run.Report("merging." + name, traffic.calls_per_second / 1e3, "k calls/s");
  run.Report("merging." + name + ".requests_per_launch",
             static_cast<double>(after.requests - before.requests) /
                 static_cast<double>(after.launches - before.launches),
             "requests");
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureMerging(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::string folder, NewScratchFolder(run.scratch_folder));
  absl::Status status = MeasureBatcher(run, folder, "on", BatcherOptions().max_merged_jobs);
  if (status.ok()) status = MeasureBatcher(run, folder, "off", 1);
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  return status;
}

}  // namespace hashery::bench
