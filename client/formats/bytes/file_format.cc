#include "client/formats/bytes/file_format.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/formats/arrays/npy.h"
#include "engine/core/status.h"

namespace hashery::formats {

std::string Extension(absl::string_view path) {
  const size_t dot = path.find_last_of("./");
  if (dot == absl::string_view::npos || path[dot] != '.') return "";
  return absl::AsciiStrToLower(path.substr(dot));
}

std::optional<DType> RawIntegerType(absl::string_view extension) {
  if (!absl::StartsWith(extension, ".i") && !absl::StartsWith(extension, ".u")) return std::nullopt;
  const auto dtype =
      ParseDType(absl::StrCat(extension[1] == 'u' ? "u" : "", "int", extension.substr(2)));
  if (!dtype.ok()) return std::nullopt;
  return *dtype;
}

std::optional<FileFormat> ColumnarFormat(absl::string_view extension) {
  if (extension == ".parquet" || extension == ".pq") return FileFormat::kParquet;
  if (extension == ".arrow" || extension == ".feather") return FileFormat::kArrow;
  return std::nullopt;
}

absl::string_view PythonToRead(FileFormat columnar) {
  return columnar == FileFormat::kParquet ? "pandas.read_parquet(path)"
                                          : "pandas.read_feather(path)";
}

absl::StatusOr<FileFormat> DetectFormat(absl::string_view path, ByteSource& source) {
  const std::string extension = Extension(path);
  if (extension == ".npy") return FileFormat::kNpy;
  if (extension == ".npz") return FileFormat::kNpz;
  if (extension == ".safetensors") return FileFormat::kSafetensors;
  for (const absl::string_view text : {".csv", ".tsv", ".txt", ".xyz"}) {
    if (extension == text) return FileFormat::kText;
  }
  if (extension == ".bin" || RawIntegerType(extension)) return FileFormat::kRaw;
  if (!extension.empty()) return ColumnarFormat(extension).value_or(FileFormat::kUnsupported);

  HASHERY_ASSIGN_OR_RETURN(const std::string start, source.ReadUpTo(0, 9));
  if (absl::StartsWith(start, kNpyMagic)) return FileFormat::kNpy;
  if (absl::StartsWith(start, "PAR1\x15")) return FileFormat::kParquet;
  if (absl::StartsWith(start, absl::string_view("ARROW1\0", 7))) return FileFormat::kArrow;
  // The high half of the header's length, and the header's first character.
  if (start.size() == 9 && start.substr(4) == std::string("\0\0\0\0{", 5)) {
    return FileFormat::kSafetensors;
  }
  return absl::StartsWith(start, kZipMagic) ? FileFormat::kNpz : FileFormat::kText;
}

}  // namespace hashery::formats
