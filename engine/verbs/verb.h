#pragma once

// A verb is one kind of request to a session, written as one struct. The struct's fields are the
// request, and its methods are the parts that runner.h calls. This one reads the rows of some keys:
//
//   struct RowsOf {
//     static constexpr Traits kTraits{SessionKind::kTable, Changes::kNothing};
//     using Result = TensorView;
//
//     TensorView keys;
//
//     absl::Status Validate(const Target& target, Plan& plan) {
//       plan = {.elements = keys.length(), .inputs = {&keys}, .outputs = {{DType::kInt64}},
//               .merge_key = MergeKey()};
//       return ValidateList("keys", keys, target.table.key);
//     }
//     static absl::Status Apply(Batch& batch) {
//       return batch.table.Find({batch.input(0), batch.count(), batch.output<int64_t>(0)});
//     }
//     static Result Answer(const Batch& batch, size_t request) { return batch.Slice(request)[0]; }
//   };
//
// A verb that changes rows adds Bounds, and one that is remembered by request id adds Keep and
// Recall. One that serves several tables in one launch has ApplyTogether (group.h).
// docs/adding-a-verb.md describes each part.
//
// A request's tensors are views, which must stay valid until it is answered. A result's tensors own
// their memory, and must be dropped before the runtime is.

#include <optional>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "engine/session/session.h"
#include "engine/transfer/inputs.h"
#include "engine/transfer/outputs.h"

namespace hashery::verbs {

// In rising order: each level gets what the ones before it get.
enum class Changes : uint8_t {
  kNothing,     // A read, which may also reach a session that is held after being replaced.
  kMemory,      // Only what is reserved. Nothing is stored, and the version stays.
  kRows,        // The change is committed, and the answer waits for the log.
  kDefinition,  // Queued requests are validated again, and a session without a log is saved.
};

struct Traits {
  std::optional<SessionKind> kind;  // Left out if the verb suits any session.
  Changes changes;
  // Set if a request may have an id. A repeat of the id then gets the first request's answer.
  std::optional<WriteKind> remembered_as;
  // A frozen table refuses any other verb that changes something.
  bool may_change_frozen_table = false;
};

// What a request is validated against.
struct Target {
  Device& device;
  const TableSpec& table;
  const std::optional<GridSpec>& grid;
};

using MergeKey = absl::InlinedVector<int64_t, 6>;
// For each tensor, the type of the entry that it has for one element.
using EntryTypes = absl::InlinedVector<TensorType, 3>;

struct ReplySize {
  int64_t bytes = 0;
  int64_t tensors = 0;
};

int64_t BytesPerElement(const EntryTypes& entries);
ArrayBytes BytesOfEach(const EntryTypes& entries, int64_t count);

// What the runner needs to know of one valid request.
struct Plan {
  int64_t elements = 0;
  // The verb's own tensors, which the runner uploads. To merge, each has an entry for each element.
  absl::InlinedVector<TensorView*, 3> inputs;
  // The runner allocates these, downloads them, and slices them among the requests.
  EntryTypes outputs;
  // If set, the outputs have an entry for each of so many segments, such as bags, instead.
  std::optional<int64_t> segments;
  // The first so many outputs reach the host even if the caller fetches results from the GPU.
  size_t outputs_read_by_host = 0;
  // Neighbouring requests of one verb with equal keys run as one batch, on the first one's fields.
  // So the key holds every field that Apply reads, and whatever decides the tensors' types. A
  // request without a key runs alone.
  std::optional<MergeKey> merge_key;
  // The most that the reply holds beside the outputs.
  ReplySize rest_of_reply;
  // Whether it may take long however few its elements are.
  bool is_open_ended = false;
  // For a read that moves the table's arrays, and so must come after the reads that still run.
  bool moves_memory = false;
  Inputs::Rewrites rewrites = Inputs::Rewrites::kHarmful;
  // If steps never read the outputs back, those may be made in the caller's reply buffer.
  bool only_writes_outputs = false;
  // Set if Apply leaves only queued steps on device memory behind, and the answer reads nothing
  // that they write. A guest's turn (engine/device/guest.h) may then end before they do.
  bool may_outlast_turn = false;
  // With that: set if Apply never waits for a guest's stream either.
  bool never_waits = false;

  ReplySize reply_size() const;
  bool AreInputsOnGpu() const;
};

// Some elements' entries in each of several outputs.
struct OutputSlice {
  TensorView operator[](size_t output) const {
    return outputs.View(output, entries[output], first, count);
  }

  const Outputs& outputs;
  const EntryTypes& entries;
  int64_t first;
  int64_t count;
};

absl::StatusOr<Outputs> AllocateOutputs(JobContext& context, const EntryTypes& entries,
                                        int64_t count,
                                        Caller::Fetches fetches = Caller::Fetches::kNothing,
                                        size_t read_by_host = 0);

// One or more requests of one verb on the device, with their elements one after the other.
struct Batch {
  int64_t count() const { return ends.back(); }
  template <typename T = std::byte>
  const T* input(size_t number) const {
    return inputs.on_device<T>(number);
  }
  template <typename T = std::byte>
  T* output(size_t number) const {
    return outputs->on_device<T>(number);
  }
  // One request's part of the outputs.
  OutputSlice Slice(size_t request) const {
    const int64_t first = request == 0 ? 0 : ends[request - 1];
    return {*outputs, plan.outputs, first, ends[request] - first};
  }

  // The runner calls this for a verb that has Bounds. Any other calls it before its first change,
  // and nothing is committed if it never does.
  absl::Status BeginWrite(WriteBounds bounds);
  // Makes a change that one effect describes, and records it.
  absl::Status ApplyAndRecord(const Effect& effect);

  // The runner calls these two around Apply. A verb calls Finish itself to read its outputs sooner.
  // Allocates the outputs, and queues the upload of the inputs.
  absl::Status Start();
  // Downloads the outputs and waits for the device, unless it has done so already.
  absl::Status Finish();
  // Whether the requests can be answered while the batch's steps run.
  bool MayOutlastTurn() const;

  JobContext& context;
  Session& session;
  Table& table;
  const Plan& plan;  // The first request's.
  const Traits& traits;
  absl::string_view name;  // The session's, as the request gave it.
  // Where each request's elements end.
  absl::InlinedVector<int64_t, 1> ends;
  Recorder recorder;
  // Apply sets this to be called again after other sessions have had a turn.
  bool is_unfinished = false;
  // ApplyTogether sets this for a request that fails by itself.
  absl::Status failure;

  // The rest is the runner's.
  absl::InlinedVector<Inputs::Arrays, 1> inputs_of_each;
  Caller::Fetches fetches = Caller::Fetches::kNothing;
  SharedRange reply_buffer;
  Inputs inputs;
  std::optional<Outputs> outputs;
  bool has_begun_write = false;
  bool has_finished = false;
};

// A verb may declare a struct Work, for what its parts hand to each other. The runner keeps it
// until the device has been waited for.
template <typename Verb>
struct WorkOf {
  using Type = std::monostate;
};
template <typename Verb>
  requires requires { typename Verb::Work; }
struct WorkOf<Verb> {
  using Type = typename Verb::Work;
};

// For a verb that needs its Work, or the fields of each merged request.
template <typename Verb>
struct BatchOf : Batch {
  absl::InlinedVector<const Verb*, 1> requests;
  typename WorkOf<Verb>::Type work;
};

// Checks a list of keys, rows or cells, and that one batch can hold it. `field` starts any error.
absl::Status ValidateList(absl::string_view field, const TensorView& list, const TensorType& entry);

}  // namespace hashery::verbs
