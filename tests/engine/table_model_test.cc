#include "tests/engine/table_model.h"

#include "tests/engine/device_table.h"
#include "tests/engine/devices.h"

namespace hashery {
namespace {

// Every width of piece that a copy can use, and one row wider than a warp moves at once.
std::vector<ColumnSpec> AwkwardColumns() {
  return {{"flag", {DType::kBool}},
          {"halves", {DType::kFloat16, {3}}},
          {"point", {DType::kFloat32, {3}}},
          {"count", {DType::kInt64}},
          {"block", {DType::kFloat64, {6, 12}}}};
}

class TableAgainstModel : public OnEveryDevice {
 protected:
  void Check(const TableSpec& spec, int64_t distinct_keys, int64_t longest_batch, int rounds) {
    SCOPED_TRACE(spec.SchemaToString());
    RandomCalls calls(spec, /*seed=*/spec.key.bytes() + rounds, distinct_keys, longest_batch);
    TableModel model(spec);
    DeviceTable table(device(), spec, index_options());
    for (int round = 0; round < rounds; ++round) {
      const Call call = calls.Next();
      ASSERT_EQ(table.Apply(call), model.Apply(call)) << "in round " << round;
      ASSERT_EQ(table->size(), model.size());
    }
    ASSERT_EQ(table.Apply(calls.FindEverything()), model.Apply(calls.FindEverything()));
  }
};

TEST_P(TableAgainstModel, AgreesForEveryKindOfKey) {
  const std::vector<TensorType> keys = {
      {DType::kInt8},        {DType::kUint16},     {DType::kInt32},      {DType::kInt64},
      {DType::kInt32, {2}},  {DType::kInt32, {3}}, {DType::kInt32, {4}}, {DType::kInt16, {5}},
      {DType::kUint8, {13}}, {DType::kInt32, {7}}, {DType::kInt64, {8}}, {DType::kUint8, {63}}};
  for (const TensorType& key : keys) Check({key, {{"value", {DType::kInt32}}}}, 1500, 600, 80);
}

TEST_P(TableAgainstModel, AgreesForEveryWidthOfColumn) {
  Check({{DType::kInt64}, AwkwardColumns()}, 500, 200, 80);
}

TEST_P(TableAgainstModel, AgreesWhenEveryBatchFitsAndIsClaimed) {
  Check({.key = {DType::kInt64}, .capacity = 1 << 16}, 5000, 4000, 60);
  Check({.key = {DType::kInt32, {3}}, .capacity = 1 << 16}, 5000, 4000, 60);
}

TEST_P(TableAgainstModel, AgreesUnderLongChurnOfASmallTable) {
  Check({{DType::kUint64}, {{"value", {DType::kInt8}}}}, 90, 24, 1000);
}

TEST_P(TableAgainstModel, AgreesOnWhatMaxRowsRefuses) {
  Check({.key = {DType::kInt32}, .columns = {{"value", {DType::kInt64}}}, .max_rows = 100}, 300, 80,
        300);
}

TEST_P(TableAgainstModel, AgreesOnLargeBatches) {
  Check({{DType::kInt64}, {{"value", {DType::kFloat32, {16}}}}}, 60000, 150000, 11);
}

TEST_P(TableAgainstModel, IsWholeAfterEachAllocationFailsInTurn) {
  const TableSpec spec{{DType::kInt64}, {{"a", {DType::kInt32}}, {"b", {DType::kUint8, {5}}}}};
  RandomCalls calls(spec, 3, 400, 200);
  TableModel model(spec);
  DeviceTable table(device(), spec, index_options());
  int refusals = 0;
  for (int round = 0; round < 40; ++round) {
    const Call call = calls.Next();
    for (int allowed = 0;; ++allowed) {
      int asked = 0;
      const Outcome outcome = table.Apply(call, [&] { return asked++ >= allowed; });
      if (outcome.code == absl::StatusCode::kOk) {
        ASSERT_EQ(outcome, model.Apply(call));
        break;
      }
      ++refusals;
      ASSERT_EQ(outcome.code, absl::StatusCode::kResourceExhausted);
      ASSERT_EQ(table.Apply(calls.FindEverything()), model.Apply(calls.FindEverything()));
    }
  }
  EXPECT_GT(refusals, 40);
}

HASHERY_RUN_ON_EVERY_DEVICE_AND_CLAIM(TableAgainstModel);

}  // namespace
}  // namespace hashery
