#pragma once

#include <string>

#include "client/formats/point_reader.h"

// Each reads a file to its end or its first fault, and checks what the reader promises.

namespace hashery::fuzz {

void CheckPointFile(const std::string& path, const formats::PointOptions& options = {});
void CheckRecordFile(const std::string& path);

// An export of a small table, with the columns that CheckRecordFile looks for.
std::string ExportedTable(const std::string& extension);

}  // namespace hashery::fuzz
