#include "engine/runtime/table_job.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "engine/core/limits.h"
#include "engine/runtime/staging.h"

namespace hashery {
namespace {

using Verb = TableRequest::Verb;
using Bytes = std::span<const std::byte>;
using Jobs = std::span<const std::unique_ptr<Job>>;

// Everything about a request but its data. Jobs with equal operations can merge.
struct Operation {
  Verb verb;
  OnConflict on_conflict;
  std::vector<int> written;  // Rising.
  std::vector<int> returned;

  bool operator==(const Operation&) const = default;
};

// The order of the staged arrays. Columns follow these.
constexpr size_t kKeys = 0;
constexpr size_t kFirstWritten = 1;
constexpr size_t kRows = 0;
constexpr size_t kChanged = 1;
constexpr size_t kFirstReturned = 2;

// The bytes that each output array has for one key.
std::vector<int64_t> OutputWidths(const TableSpec& spec, const Operation& operation) {
  std::vector<int64_t> widths = {operation.verb == Verb::kErase ? 0 : int64_t{sizeof(int64_t)},
                                 operation.verb == Verb::kFind ? 0 : int64_t{sizeof(bool)}};
  for (const int column : operation.returned) widths.push_back(spec.columns[column].type.bytes());
  return widths;
}

class TableJob final : public Job {
 public:
  TableJob(JobContext& context, std::shared_ptr<Session> session, Operation operation,
           int64_t count, std::vector<Bytes> inputs, Callback<TableResult> done)
      : context_(context),
        session_(std::move(session)),
        operation_(std::move(operation)),
        count_(count),
        inputs_(std::move(inputs)),
        output_widths_(OutputWidths(session_->spec(), operation_)),
        done_(std::move(done)) {
    bytes_ = reply_bytes();
    for (const Bytes input : inputs_) bytes_ += std::ssize(input);
  }

  int64_t reply_bytes() const {
    return count_ * std::accumulate(output_widths_.begin(), output_widths_.end(), int64_t{0});
  }
  int64_t bytes() const override { return bytes_; }

  bool CanJoin(const Job& first) const override {
    const auto* other = dynamic_cast<const TableJob*>(&first);
    // Large jobs gain nothing from it, and must not add up to more than a batch may hold.
    constexpr int64_t kLargestJoined = int64_t{1} << 20;
    return other != nullptr && other->operation_ == operation_ &&
           std::max(count_, other->count_) <= kLargestJoined;
  }

  void Run(Jobs batch) override {
    const absl::Status status = RunTogether(batch);
    if (status.ok()) return;
    if (batch.size() == 1) return Refuse(status);
    // The failure changed nothing, so each job can now earn its own status.
    for (const std::unique_ptr<Job>& job : batch) job->Run({&job, 1});
  }

  void Refuse(const absl::Status& reason) override { done_(reason); }

 private:
  static const TableJob& Of(const std::unique_ptr<Job>& job) {
    return static_cast<const TableJob&>(*job);
  }

  // Answers the jobs only if it succeeds.
  absl::Status RunTogether(Jobs batch) {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session_->table());
    int64_t count = 0;
    for (const auto& job : batch) count += Of(job).count_;
    std::vector<int64_t> output_bytes = output_widths_;
    for (int64_t& bytes : output_bytes) bytes *= count;
    HASHERY_ASSIGN_OR_RETURN(const Staging outputs, Staging::Create(context_.device, output_bytes));
    HASHERY_ASSIGN_OR_RETURN(const Staging inputs, GatherInputs(batch));

    inputs.Upload();
    absl::Status status = Apply(*table, count, inputs, outputs);
    if (status.ok()) outputs.Download();
    status.Update(context_.device.Wait());
    session_->Publish();
    if (status.ok() || batch.size() == 1) {
      context_.counters.CountLaunch(std::ssize(batch), count);
      session_->counters().CountLaunch(std::ssize(batch), count);
    }
    HASHERY_RETURN_IF_ERROR(status);

    int64_t first = 0;
    for (const auto& job : batch) {
      Of(job).Answer(outputs, first);
      first += Of(job).count_;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Staging> GatherInputs(Jobs batch) const {
    std::vector<int64_t> sizes(inputs_.size());
    for (size_t array = 0; array < sizes.size(); ++array) {
      for (const auto& job : batch) sizes[array] += std::ssize(Of(job).inputs_[array]);
    }
    HASHERY_ASSIGN_OR_RETURN(Staging staging, Staging::Create(context_.device, sizes));
    for (size_t array = 0; array < sizes.size(); ++array) {
      std::byte* to = staging.on_host(array);
      for (const auto& job : batch) to = std::ranges::copy(Of(job).inputs_[array], to).out;
    }
    return staging;
  }

  absl::Status Apply(Table& table, int64_t count, const Staging& in, const Staging& out) const {
    const void* keys = in.on_device(kKeys);
    auto* rows = out.on_device<int64_t>(kRows);
    bool* changed = out.on_device<bool>(kChanged);
    std::vector<ColumnInput> written;
    for (const int column : operation_.written) {
      written.push_back({column, in.on_device(kFirstWritten + written.size())});
    }
    std::vector<ColumnOutput> returned;
    for (const int column : operation_.returned) {
      returned.push_back({column, out.on_device(kFirstReturned + returned.size())});
    }

    switch (operation_.verb) {
      case Verb::kInsert:
        return table.Insert({keys, count, written, operation_.on_conflict, rows, changed});
      case Verb::kErase:
        return table.Erase({keys, count, changed});
      case Verb::kFind:
        table.Find({keys, count, rows, returned});
    }
    return absl::OkStatus();
  }

  // This job's elements start at `first` in the batch.
  void Answer(const Staging& outputs, int64_t first) const {
    const auto slice = [&](size_t array, const TensorType& element) {
      const int64_t width = output_widths_[array];
      return TensorView{element.Times(width == 0 ? 0 : count_),
                        Bytes(outputs.on_host(array) + first * width, count_ * width)};
    };
    TableResult result{slice(kRows, {DType::kInt64}), slice(kChanged, {DType::kBool})};
    for (const int number : operation_.returned) {
      const ColumnSpec& column = session_->spec().columns[number];
      result.columns.push_back(
          {column.name, slice(kFirstReturned + result.columns.size(), column.type)});
    }
    done_(std::move(result));
  }

  JobContext& context_;
  const std::shared_ptr<Session> session_;
  const Operation operation_;
  const int64_t count_;
  const std::vector<Bytes> inputs_;
  const std::vector<int64_t> output_widths_;
  const Callback<TableResult> done_;
  int64_t bytes_;
};

absl::Status ValidateKeys(const TensorView& keys, const TensorType& key) {
  HASHERY_RETURN_IF_ERROR(keys.ValidateListOf(key));
  if (keys.length() <= kMaxElements) return absl::OkStatus();
  return InvalidArgument("got ", keys.length(), ", expected at most ", kMaxElements);
}

absl::Status ValidateValues(const TensorView& values, const TensorType& expected) {
  HASHERY_RETURN_IF_ERROR(values.Validate());
  if (values.type != expected) {
    return InvalidArgument("got ", values.type.ToString(), ", expected ", expected.ToString());
  }
  if (expected.dtype != DType::kBool) return absl::OkStatus();
  const auto bad = std::ranges::find_if(values.data, [](std::byte b) { return b > std::byte{1}; });
  if (bad == values.data.end()) return absl::OkStatus();
  return InvalidArgument("got the byte ", static_cast<int>(*bad), " for a bool, expected 0 or 1");
}

// By column number.
absl::StatusOr<std::map<int, Bytes>> WrittenColumns(const TableSpec& spec,
                                                    const TableRequest& request) {
  std::map<int, Bytes> written;
  for (const ColumnView& given : request.columns) {
    HASHERY_ASSIGN_OR_RETURN(const int column, spec.FindColumn(given.name));
    const TensorType expected = spec.columns[column].type.Times(request.keys.length());
    if (const absl::Status status = ValidateValues(given.values, expected); !status.ok()) {
      return WithContext(status, ColumnField(given.name));
    }
    if (!written.emplace(column, given.values.data).second) {
      return InvalidArgument(ColumnField(given.name), " is given more than once");
    }
  }
  return written;
}

absl::StatusOr<std::vector<int>> ReturnedColumns(const TableSpec& spec,
                                                 const TableRequest& request) {
  std::vector<int> returned;
  if (!request.returned_columns) {
    returned.resize(request.verb == Verb::kFind ? spec.columns.size() : 0);
    std::iota(returned.begin(), returned.end(), 0);
    return returned;
  }
  for (const std::string& name : *request.returned_columns) {
    HASHERY_ASSIGN_OR_RETURN(const int column, spec.FindColumn(name));
    if (std::ranges::count(returned, column) > 0) {
      return InvalidArgument(ColumnField(name), " is asked for more than once");
    }
    returned.push_back(column);
  }
  return returned;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewTableJob(JobContext& context,
                                                 std::shared_ptr<Session> session,
                                                 const TableRequest& request,
                                                 const Callback<TableResult>& done) {
  const TableSpec& spec = session->spec();
  HASHERY_RETURN_IF_ERROR(WithContext(ValidateKeys(request.keys, spec.key), "keys"));
  Operation operation{request.verb, request.on_conflict};
  HASHERY_ASSIGN_OR_RETURN(operation.returned, ReturnedColumns(spec, request));
  HASHERY_ASSIGN_OR_RETURN(const auto written, WrittenColumns(spec, request));
  std::vector<Bytes> inputs = {request.keys.data};
  for (const auto& [column, values] : written) {
    operation.written.push_back(column);
    inputs.push_back(values);
  }

  const auto tensors = static_cast<int64_t>(kFirstReturned + operation.returned.size());
  auto job = std::make_unique<TableJob>(context, std::move(session), std::move(operation),
                                        request.keys.length(), std::move(inputs), done);
  HASHERY_RETURN_IF_ERROR(context.CheckReplySize(job->reply_bytes(), tensors));
  return job;
}

}  // namespace hashery
