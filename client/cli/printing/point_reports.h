#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cli/printing/output.h"

// What `grid insert` and `voxelize` show of their files, and of the points that were left out.

namespace hashery::cli {

struct PointFile {
  std::string path;
  int64_t points = 0;
  int64_t fields = 0;
  // These are sent with NaN for a position, so the server counts them as not finite.
  int64_t withheld = 0;
};

// A line for each file.
std::vector<Cells> FileLines(const std::vector<PointFile>& files);
Json FilesJson(const std::vector<PointFile>& files);

// Both count the files' withheld points apart from the others that are not finite.
void AddDroppedLines(const Dropped& dropped, const std::vector<PointFile>& files,
                     std::vector<Cells>& lines);
Json WithWithheld(Json dropped, const std::vector<PointFile>& files);

// The files of --output and --png, such as "map.ply and top.png".
std::string WrittenFilesText(const Invocation& invocation);

}  // namespace hashery::cli
