#include "tests/engine/support/device_table.h"

namespace hashery {

DeviceTable::DeviceTable(Device& device, const TableSpec& spec, const TableOptions& options)
    : device_(device), table_(Table::Create(device, spec, options).value()) {}

std::byte* DeviceTable::Place(const TensorType& type, const std::string* contents) {
  const int64_t offset = misalign_ ? ByteWidth(type.dtype) : 0;
  arrays_.push_back(device_.Allocate(offset + type.bytes()).value());
  std::byte* array = arrays_.back().data() + offset;
  device_.Fill(array, 0xab, type.bytes());
  if (contents != nullptr) device_.Copy(array, contents->data(), type.bytes());
  return array;
}

Outcome DeviceTable::Apply(const Call& call, const std::function<bool()>& should_fail) {
  const TableSpec& spec = table_->spec();
  const int64_t count = std::ssize(call.keys) / spec.key.bytes();
  misalign_ = !misalign_;
  const void* keys = Place(spec.key.Times(count), &call.keys);
  auto* rows = reinterpret_cast<int64_t*>(Place({DType::kInt64, {count}}));
  bool* changed = reinterpret_cast<bool*>(Place({DType::kBool, {count}}));
  std::vector<ColumnInput> inputs;
  std::vector<ColumnOutput> outputs;
  RowsOutput evicted{reinterpret_cast<int64_t*>(Place({DType::kInt64, {count}})),
                     Place(spec.key.Times(count))};
  for (int column = 0; column < std::ssize(spec.columns); ++column) {
    const TensorType type = spec.columns[column].type.Times(count);
    if (call.columns.contains(column))
      inputs.push_back({column, Place(type, &call.columns.at(column))});
    if (call.verb == Verb::kFind || call.returns) outputs.push_back({column, Place(type)});
    if (call.returns) evicted.columns.push_back({column, Place(type)});
  }

  InjectFaults(device_, should_fail);
  absl::Status status;
  int64_t evicted_count = 0;
  if (call.verb == Verb::kFind) status = table_->Find({keys, count, rows, outputs});
  if (call.verb == Verb::kErase) status = table_->Erase({keys, count, changed});
  if (call.verb == Verb::kInsert) {
    const absl::StatusOr<int64_t> result =
        table_->Insert({keys, count, inputs, call.on_conflict, rows, changed, call.on_missing,
                        outputs, call.returns ? &evicted : nullptr});
    status = result.status();
    evicted_count = result.value_or(0);
  }
  InjectFaults(device_, nullptr);

  Outcome outcome;
  const auto download = [&](auto& to, const void* from, int64_t length) {
    to.resize(length);
    device_.Copy(to.data(), from, length * int64_t{sizeof(to[0])});
    status.Update(device_.Wait());
  };
  const auto download_columns = [&](auto& to, const std::vector<ColumnOutput>& from,
                                    int64_t length) {
    for (const auto& [column, values] : from) {
      download(to.emplace_back(), values, length * spec.columns[column].type.bytes());
    }
  };
  if (call.verb != Verb::kErase) download(outcome.rows, rows, count);
  if (call.verb != Verb::kFind) download(outcome.changed, changed, count);
  download_columns(outcome.columns, outputs, count);
  if (call.returns) {
    download(outcome.evicted.emplace_back(), evicted.rows, evicted_count * 8);
    download(outcome.evicted.emplace_back(), evicted.keys, evicted_count * spec.key.bytes());
    download_columns(outcome.evicted, evicted.columns, evicted_count);
  }
  arrays_.clear();
  return status.ok() ? outcome : Outcome{status.code()};
}

}  // namespace hashery
