// What merging gains, with no transport: 64 small finds, or grid inserts, are always in flight at a
// runtime.
#include <array>
#include <atomic>
#include <filesystem>
#include <future>

#include "bench/local_server.h"
#include "bench/requests/traffic.h"
#include "engine/runtime/runtime.h"
#include "engine/verbs/grid/insert_points.h"
#include "engine/verbs/table/find.h"
#include "engine/verbs/table/insert.h"

namespace hashery::bench {
namespace {

constexpr int kSubmitters = 4;
constexpr size_t kFindsOfEach = 16;
constexpr int64_t kKeysOfAFind = 64;

template <typename Result, typename... Request>
absl::Status SubmitAndWait(Runtime& runtime, const Request&... request) {
  const auto done = std::make_shared<std::promise<absl::Status>>();
  runtime.Submit(request..., [done](const absl::StatusOr<Result>& result) {
    done->set_value(result.status());
  });
  return done->get_future().get();
}

// Keeps several requests in flight. It polls, since waking 64 threads would cost more than all that
// is measured.
template <typename Verb>
class Submitter {
 public:
  using Result = typename Verb::Result;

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
    if (!slot.keys.empty() && !IsRight(slot, *slot.result)) {
      return absl::InternalError("a merged request gave a wrong result");
    }
    slot.result = Result();
    slot.keys = batches_.Next();
    slot.is_in_flight = true;
    runtime_.Submit({"bench"}, RequestFor(slot), [&slot](absl::StatusOr<Result> result) {
      slot.result = std::move(result);
      slot.is_in_flight = false;
    });
    return absl::OkStatus();
  }

 private:
  struct Slot {
    std::span<const uint64_t> keys;
    std::array<float, 3 * kKeysOfAFind> points;
    absl::StatusOr<Result> result = Result();
    std::atomic<bool> is_in_flight = false;
  };

  static void Await(const Slot& slot) {
    while (slot.is_in_flight) std::this_thread::yield();
  }

  // A grid gets a point for each key, from its three lowest bytes.
  static Verb RequestFor(Slot& slot) {
    if constexpr (std::is_same_v<Verb, verbs::Find>) return {TensorView::Of(slot.keys)};
    for (size_t i = 0; i < slot.points.size(); ++i) {
      slot.points[i] = static_cast<uint8_t>(slot.keys[i / 3] >> (i % 3 * 8));
    }
    return {TensorView::Of(slot.points, {kKeysOfAFind, 3})};
  }

  static bool IsRight(const Slot& slot, const verbs::TableResult& found) {
    return std::ranges::equal(found.columns.front().values.data, std::as_bytes(slot.keys));
  }
  static bool IsRight(const Slot& /*slot*/, const InsertedPoints& counts) {
    return counts.points_kept == kKeysOfAFind;
  }

  Runtime& runtime_;
  KeyBatches batches_;
  std::array<Slot, kFindsOfEach> slots_;
  size_t next_ = 0;
};

template <typename Verb>
absl::Status MeasureBatcher(Run& run, const std::string& folder, const std::string& name,
                            int64_t most_merged) {
  constexpr bool kIsTable = Verb::kTraits.kind == SessionKind::kTable;
  HASHERY_ASSIGN_OR_RETURN(const auto directory, DataDirectory::Open(folder + "/" + name));
  Runtime runtime(run.device, *directory, {.batcher = {.max_merged_jobs = most_merged}});
  HASHERY_RETURN_IF_ERROR(runtime.Recover());
  const int64_t size = run.served_keys;
  const GridSpec grid{.voxel_size = {4, 4, 4}, .durability = Durability::kNone};
  const SessionSpec spec =
      kIsTable ? SessionSpec::Of(KeyAndValueSpec(Durability::kNone)) : SessionSpec::Of(grid);
  HASHERY_RETURN_IF_ERROR(SubmitAndWait<SessionInfo>(runtime, CreateRequest{"bench", spec}));
  for (int64_t at = 0; kIsTable && at < size; at += kBulkKeys) {
    const std::vector<uint64_t> keys = NumberedKeys(at, std::min(kBulkKeys, size - at));
    const TensorView view = TensorView::Of(keys);
    HASHERY_RETURN_IF_ERROR(SubmitAndWait<verbs::TableResult>(
        runtime, verbs::Envelope{"bench"}, verbs::Insert{view, {{"value", view}}}));
  }
  const Counters before = runtime.Info()->counters;
  const NewCaller submitter = [&](int number) -> absl::StatusOr<Action> {
    return [own = std::make_shared<Submitter<Verb>>(runtime, size, number)] {
      return own->ReplaceOldest();
    };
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
  const int64_t all = BatcherOptions().max_merged_jobs;
  absl::Status status = MeasureBatcher<verbs::Find>(run, folder, "on", all);
  if (status.ok()) status = MeasureBatcher<verbs::Find>(run, folder, "off", 1);
  if (status.ok()) status = MeasureBatcher<verbs::InsertPoints>(run, folder, "grid_on", all);
  if (status.ok()) status = MeasureBatcher<verbs::InsertPoints>(run, folder, "grid_off", 1);
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  return status;
}

}  // namespace hashery::bench
