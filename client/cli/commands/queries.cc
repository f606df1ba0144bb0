#include "client/cli/commands/queries.h"

#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/output.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/output.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

// Written as it goes: a JSON tree of millions of records would take many times their memory.
void PrintQueriesAsJson(const std::string& session, const std::vector<ColumnView>& fields,
                        int64_t queries, int64_t hits) {
  std::cout << R"({"name":)" << Dump(session) << R"(,"queries":)" << queries << R"(,"found":)"
            << hits << R"(,"records":[)";
  for (int64_t i = 0; i < queries && std::cout; ++i) {
    const char* separator = i == 0 ? "\n{" : ",\n{";
    // A feature's name has nothing to escape.
    for (const auto& [name, values] : fields) {
      std::cout << std::exchange(separator, ",") << '"' << name
                << "\":" << ValueText(values, i, NonFinite::kNull);
    }
    std::cout << '}';
  }
  std::cout << "]}\n";
}

void PrintQueriesAsText(const std::vector<ColumnView>& fields, int64_t queries) {
  WriteAligned(std::cout, queries + 1, [&](int64_t line) {
    Cells cells;
    for (const auto& [name, values] : fields) {
      cells.push_back(line == 0 ? name : ValueText(values, line - 1, NonFinite::kSpelled));
    }
    return cells;
  });
}

}  // namespace

Flag CellsFlag(Invocation& target) {
  return {"--cells", "FILE", "Three integers a voxel, in CSV, .npy or .npz; - is stdin",
          Path(target.cells)};
}

absl::Status CheckPointsOrCells(const Invocation& invocation) {
  if (invocation.files.empty() != invocation.cells.empty()) return CheckRecordOutput(invocation);
  return InvalidArgument("give either a FILE of points or --cells");
}

absl::StatusOr<Tensor> ReadCells(const Invocation& invocation) {
  HASHERY_ASSIGN_OR_RETURN(const auto file, formats::RecordFile::Open(invocation.cells));
  const TableSpec cells{.key = {DType::kInt32, {3}}};
  // First by the name that find and export write them under.
  auto reader =
      formats::RecordReader::Open(file, cells, {.key_column = "coords", .keys_only = true});
  if (!reader.ok()) reader = formats::RecordReader::Open(file, cells, {.keys_only = true});
  HASHERY_RETURN_IF_ERROR(reader.status());
  PrintNotes(reader->notes());
  HASHERY_ASSIGN_OR_RETURN(formats::Records records, reader->ReadAll(kLargestMessageBytes));
  return std::move(records.keys);
}

absl::StatusOr<Tensor> ReadPositions(const Invocation& invocation) {
  HASHERY_ASSIGN_OR_RETURN(auto reader,
                           formats::PointReader::Open(invocation.files.front(), invocation.points));
  HASHERY_RETURN_IF_ERROR(reader.SelectFeatures({}));
  PrintNotes(reader.notes());
  Progress progress;
  auto points = reader.ReadAll(kLargestMessageBytes, progress.OfBytes("reading"));
  progress.Erase();
  if (points.ok() && reader.withheld() > 0) {
    PrintNotes({absl::StrCat("no voxel is looked up for ", Counted(reader.withheld(), "point"),
                             " flagged as withheld")});
  }
  return points;
}

absl::Status ReportQueries(const Invocation& invocation, const std::vector<ColumnView>& fields,
                           int64_t hits, absl::string_view what) {
  const int64_t queries = fields.front().values.type.elements();
  const std::string& output = invocation.output;
  if (output.empty()) {
    invocation.json ? PrintQueriesAsJson(invocation.name, fields, queries, hits)
                    : PrintQueriesAsText(fields, queries);
    return absl::OkStatus();
  }
  HASHERY_RETURN_IF_ERROR(formats::WriteArrays(output, fields));
  return Print(
      invocation,
      {{"name", invocation.name}, {"queries", queries}, {"found", hits}, {"output", output}},
      absl::StrCat("found ", what, " for ", Grouped(hits), " of ", Grouped(queries), "; wrote ",
                   formats::DisplayName(output)));
}

}  // namespace hashery::cli
