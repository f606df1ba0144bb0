#include "client/formats/output.h"

#include <cstring>
#include <deque>

#include "client/formats/arrays/npz.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/text/csv_writer.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(std::span<const std::byte> bytes) : bytes_(bytes) {}

  int64_t size() const override { return std::ssize(bytes_); }
  absl::Status ReadAt(int64_t offset, std::span<char> out) override {
    if (!out.empty()) std::memcpy(out.data(), &bytes_[offset], out.size());
    return absl::OkStatus();
  }

 private:
  std::span<const std::byte> bytes_;
};

absl::Status Write(const std::string& path, const std::vector<ColumnView>& arrays,
                   const WriteOptions& options) {
  if (arrays.empty()) return InvalidArgument("got no arrays to write");
  std::deque<MemorySource> bytes;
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
