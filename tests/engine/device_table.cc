#include "tests/engine/device_table.h"

namespace hashery {

DeviceTable::DeviceTable(Device& device, const TableSpec& spec, const IndexOptions& options)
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
  for (int column = 0; column < std::ssize(spec.columns); ++column) {
    const TensorType type = spec.columns[column].type.Times(count);
    if (call.columns.contains(column))
      inputs.push_back({column, Place(type, &call.columns.at(column))});
    if (call.verb == Verb::kFind) outputs.push_back({column, Place(type)});
  }

  device_.budget().InjectFaults(should_fail);
  absl::Status status;
  if (call.verb == Verb::kFind) table_->Find({keys, count, rows, outputs});
  if (call.verb == Verb::kErase) status = table_->Erase({keys, count, changed});
  if (call.verb == Verb::kInsert) {
    status = table_->Insert({keys, count, inputs, call.on_conflict, rows, changed});
  }
  device_.budget().InjectFaults(nullptr);

  Outcome outcome;
  const auto download = [&](auto& to, const void* from, int64_t length) {
    to.resize(length);
    device_.Copy(to.data(), from, length * int64_t{sizeof(to[0])});
    status.Update(device_.Wait());
  };
  if (call.verb != Verb::kErase) download(outcome.rows, rows, count);
  if (call.verb != Verb::kFind) download(outcome.changed, changed, count);
  for (const ColumnOutput& output : outputs) {
    download(outcome.columns.emplace_back(), output.values,
             count * spec.columns[output.column].type.bytes());
  }
  arrays_.clear();
  return status.ok() ? outcome : Outcome{status.code()};
}

}  // namespace hashery
