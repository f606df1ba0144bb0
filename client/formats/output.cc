#include "client/formats/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "client/formats/byte_source.h"
#include "client/formats/file_format.h"
#include "client/formats/npz.h"
#include "client/formats/values.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr size_t kFlushBytes = size_t{1} << 20;

int64_t ElementsInRecord(const TensorType& type) {
  int64_t elements = 1;
  for (size_t axis = 1; axis < type.shape.size(); ++axis) elements *= type.shape[axis];
  return elements;
}

absl::StatusOr<std::string> CsvHeader(const std::vector<ColumnView>& arrays) {
  std::string header;
  for (const auto& [name, values] : arrays) {
    // Such a name needs no quotes, and no spreadsheet takes it for a formula.
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
    if (values.type.shape.empty() || values.length() != arrays.front().values.length()) {
      return InvalidArgument("CSV cannot hold arrays of different lengths; use .npz");
    }
    for (int64_t i = 0; i < ElementsInRecord(values.type); ++i) {
      absl::StrAppend(&header, header.empty() ? "" : ",", name,
                      values.type.shape.size() > 1 ? absl::StrCat("[", i, "]") : "");
    }
  }
  return header + "\n";
}

absl::Status WriteCsv(int descriptor, const std::vector<ColumnView>& arrays) {
  HASHERY_ASSIGN_OR_RETURN(std::string text, CsvHeader(arrays));
  for (int64_t record = 0; record < arrays.front().values.length(); ++record) {
    const char* separator = "";
    for (const auto& [name, values] : arrays) {
      const auto* data = reinterpret_cast<const char*>(values.data.data());
      const int64_t elements = ElementsInRecord(values.type);
      for (int64_t i = record * elements; i < (record + 1) * elements; ++i) {
        text += std::exchange(separator, ",");
        AppendValue(values.type.dtype, data + i * ByteWidth(values.type.dtype), text);
      }
    }
    text += '\n';
    if (text.size() >= kFlushBytes) {
      HASHERY_RETURN_IF_ERROR(WriteAll(descriptor, text));
      text.clear();
    }
  }
  return WriteAll(descriptor, text);
}

absl::Status WriteCsvFile(const std::string& path, const std::vector<ColumnView>& arrays) {
  const std::string temporary = absl::StrCat(path, ".", absl::Hex(std::random_device()()));
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return FileError("cannot write it");
  absl::Status status = WriteCsv(descriptor, arrays);
  if (close(descriptor) != 0 ||
      (status.ok() && std::rename(temporary.c_str(), path.c_str()) != 0)) {
    status.Update(FileError("cannot write it"));
  }
  if (!status.ok()) unlink(temporary.c_str());
  return status;
}

absl::Status Write(const std::string& path, const std::vector<ColumnView>& arrays) {
  if (arrays.empty()) return InvalidArgument("got no arrays to write");
  for (const auto& [name, values] : arrays) {
    HASHERY_RETURN_IF_ERROR(WithContext(values.Validate(), ColumnField(name)));
  }
  if (path == "-") return WriteCsv(STDOUT_FILENO, arrays);
  const std::string extension = Extension(path);
  if (extension == ".csv") return WriteCsvFile(path, arrays);
  if (extension == ".npz") return WriteNpz(path, arrays);
  return InvalidArgument("got the extension ", Quoted(extension), ", expected .npz or .csv");
}

}  // namespace

absl::Status WriteArrays(const std::string& path, const std::vector<ColumnView>& arrays) {
  return WithContext(Write(path, arrays), path == "-" ? "standard output" : DisplayName(path));
}

}  // namespace hashery::formats
