#include "client/cli/printing/point_reports.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/file_format.h"

namespace hashery::cli {
namespace {

int64_t WithheldIn(const std::vector<PointFile>& files) {
  int64_t withheld = 0;
  for (const PointFile& file : files) withheld += file.withheld;
  return withheld;
}

}  // namespace

std::vector<Cells> FileLines(const std::vector<PointFile>& files) {
  std::vector<Cells> lines;
  lines.reserve(files.size());
  for (const auto& [path, points, fields, withheld] : files) {
    lines.push_back(
        {"read", absl::StrCat(Counted(points, "point"), " of ", Counted(fields, "field"), " from ",
                              formats::DisplayName(path))});
  }
  return lines;
}

Json FilesJson(const std::vector<PointFile>& files) {
  Json json = Json::array();
  for (const PointFile& file : files) {
    json.push_back({{"path", file.path}, {"points", file.points}, {"fields", file.fields}});
  }
  return json;
}

void AddDroppedLines(const Dropped& dropped, const std::vector<PointFile>& files,
                     std::vector<Cells>& lines) {
  const auto add = [&](int64_t points, absl::string_view why) {
    if (points > 0) lines.push_back({"dropped", absl::StrCat(Counted(points, "point"), " ", why)});
  };
  add(WithheldIn(files), "flagged as withheld");
  add(dropped.non_finite_points - WithheldIn(files), "not finite");
  add(dropped.out_of_range_points, "out of range");
  add(dropped.max_voxels_points, "by --max-voxels");
  add(dropped.max_points_per_voxel_points, "by --max-points");
}

Json WithWithheld(Json dropped, const std::vector<PointFile>& files) {
  if (const int64_t withheld = WithheldIn(files); withheld > 0) {
    dropped["withheld_points"] = withheld;
    dropped["non_finite_points"] = dropped["non_finite_points"].get<int64_t>() - withheld;
  }
  return dropped;
}

std::string WrittenFilesText(const Invocation& invocation) {
  Cells names;
  for (const std::string& path : {invocation.output, invocation.png}) {
    if (!path.empty()) names.push_back(formats::DisplayName(path));
  }
  return absl::StrJoin(names, " and ");
}

}  // namespace hashery::cli
