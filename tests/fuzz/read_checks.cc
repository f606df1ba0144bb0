#include "tests/fuzz/read_checks.h"

#include "absl/strings/match.h"
#include "client/formats/records.h"
#include "client/formats/string_keys.h"
#include "client/formats/table_writer.h"
#include "tests/fuzz/fuzz_target.h"

namespace hashery::fuzz {
namespace {

// A small compressed file can hold very many points, and reading them all finds nothing new.
constexpr int64_t kChunk = 37;
constexpr int kMostChunks = 30;

TableSpec SmallTable() {
  return {.key = {DType::kInt64},
          .columns = {{"score", {DType::kFloat32}}, {"pair", {DType::kUint8, {2}}}}};
}

// Returns whether there is no error.
bool Accepted(const absl::Status& status, const std::string& path) {
  Require(status.ok() || absl::StartsWith(status.message(), path), "an error names the file");
  return status.ok();
}

void ReadRecords(const formats::RecordFile& file, const std::string& path, const TableSpec& table,
                 const formats::RecordOptions& options) {
  auto reader = formats::RecordReader::Open(file, table, options);
  if (!Accepted(reader.status(), path)) return;
  for (int i = 0; i < kMostChunks; ++i) {
    const auto records = reader->Next(kChunk);
    if (!Accepted(records.status(), path) || records->size() == 0) return;
    RequireOk(records->keys.view().ValidateListOf(table.key));
    for (const auto& column : records->columns) {
      RequireOk(column.values.view().Validate());
      Require(column.values.length() == records->size(), "each key has a value");
    }
  }
}

}  // namespace

void CheckPointFile(const std::string& path, const formats::PointOptions& options) {
  auto reader = formats::PointReader::Open(path, options);
  if (!Accepted(reader.status(), path)) return;
  const TensorType point{reader->dtype(), {std::ssize(reader->columns())}};
  int64_t count = 0;
  for (int i = 0; i < kMostChunks; ++i) {
    const auto points = reader->Next(kChunk);
    if (!Accepted(points.status(), path)) {
      return Require(!reader->Check().ok(), "the check finds every fault");
    }
    RequireOk(points->view().ValidateListOf(point));
    Require(reader->bytes_read() <= reader->bytes_total(), "progress stays within the file");
    count += points->length();
    if (points->length() > 0) continue;
    const auto summary = reader->Check();
    RequireOk(summary.status());
    return Require(summary->count == count, "the check counts the points that are read");
  }
}

void CheckRecordFile(const std::string& path) {
  const auto file = formats::RecordFile::Open(path);
  if (!Accepted(file.status(), path)) return;
  Accepted(file->StoredDefinition().status(), path);
  Accepted(file->InferTable().status(), path);
  ReadRecords(*file, path, SmallTable(), {.rows = formats::RowField::kRead});
  ReadRecords(*file, path, {.key = {DType::kUint64}}, {.hex = true, .skip_blank_keys = true});
  ReadRecords(*file, path, {.key = {DType::kInt32, {3}}}, {.keys_only = true});
  TableSpec words = SmallTable();
  words.key = StringKeyType();
  words.string_keys = true;
  ReadRecords(*file, path, words, {.keep_strings = true, .skip_blank_keys = true});
}

std::string ExportedTable(const std::string& extension) {
  const std::vector<int64_t> keys = {9007199254740993, -7}, rows = {0, 1};
  const std::vector<float> scores = {1.5, -0.25};
  const std::vector<uint8_t> pairs = {1, 2, 3, 4};
  const std::string path = ScratchPath("export" + extension);
  const auto writer = formats::TableWriter::Create(path, {SmallTable()}).value();
  RequireOk(writer->Append(
      {TensorView::Of(rows),
       TensorView::Of(keys),
       {{"score", TensorView::Of(scores)}, {"pair", TensorView::Of(pairs, {2, 2})}}}));
  RequireOk(writer->Finish());
  return ReadFile(path);
}

}  // namespace hashery::fuzz
