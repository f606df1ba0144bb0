#include "client/formats/output.h"

#include <deque>

#include "client/formats/arrays/array_archive.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/text/csv_writer.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

absl::Status Write(const std::string& path, const std::vector<ColumnView>& arrays,
                   const WriteOptions& options) {
  if (arrays.empty()) return InvalidArgument("got no arrays to write");
  std::deque<MemorySource<std::span<const std::byte>>> bytes;
  std::vector<ArraySource> sources;
  for (const auto& [name, values] : arrays) {
    HASHERY_RETURN_IF_ERROR(WithContext(values.Validate(), ColumnField(name)));
    sources.push_back({name, values.type, &bytes.emplace_back(values.data)});
  }
  const std::string extension = path == "-" ? ".csv" : Extension(path);
  if (extension != ".csv" && extension != ".npz") {
    return InvalidArgument("got the extension ", Quoted(extension), ", expected .npz or .csv");
  }
  HASHERY_ASSIGN_OR_RETURN(const auto file, OutputFile::Create(path));
  if (extension == ".npz") {
    HASHERY_RETURN_IF_ERROR(WriteNpz(*file, sources, {}));
  } else {
    HASHERY_RETURN_IF_ERROR(WriteCsvHeader(*file, arrays, options.hex));
    HASHERY_RETURN_IF_ERROR(WriteCsvRecords(*file, arrays, options.hex));
  }
  return file->Commit();
}

}  // namespace

absl::Status WriteArrays(const std::string& path, const std::vector<ColumnView>& arrays,
                         const WriteOptions& options) {
  return WithContext(Write(path, arrays, options), OutputName(path));
}

}  // namespace hashery::formats
