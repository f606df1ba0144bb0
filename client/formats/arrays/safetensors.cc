// The safetensors format: the length of a JSON header in 8 bytes, the header, and then the arrays'
// bytes, with no gap between them and nothing after.
//
// This is the one file of this library that includes nlohmann's JSON, which is slow to compile.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "client/formats/arrays/array_archive.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kLargestJsonBytes = 100'000'000;  // The format's own limit.
constexpr int kDeepestNesting = 8;
// In the order of DType.
constexpr std::array<const char*, 13> kCodes = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                                "U32",  "U64", "F16", "BF16", "F32", "F64"};

struct Entry {
  std::string name;
  std::string code;
  Shape shape;
  int64_t begin = 0;
  int64_t end = 0;
};

template <typename... Parts>
absl::Status Damaged(const Parts&... parts) {
  return InvalidArgument("the safetensors header is damaged: ", parts...);
}

absl::StatusOr<std::string> ReadHeader(InputFile& file) {
  uint64_t length = 0;
  HASHERY_RETURN_IF_ERROR(file.ReadAt(0, {reinterpret_cast<char*>(&length), kLengthBytes}));
  HASHERY_ASSIGN_OR_RETURN(const std::string start, file.ReadUpTo(0, 32));
  const size_t first = start.find_first_not_of(" \t\r\n", kLengthBytes);
  if (length > kLargestJsonBytes || (first != std::string::npos && start[first] != '{')) {
    return InvalidArgument("not a safetensors file: it starts with ", Quoted(start));
  }
  if (static_cast<int64_t>(length) > file.size() - kLengthBytes) {
    return InvalidArgument("cut short inside the safetensors header");
  }
  return file.ReadUpTo(kLengthBytes, static_cast<int64_t>(length));
}

absl::StatusOr<Json> ParseJson(const std::string& text) {
  absl::Status status;
  std::set<std::string> names;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth == 1 && event == Json::parse_event_t::key &&
        !names.insert(value.get<std::string>()).second) {
      status.Update(Damaged(Quoted(value.get<std::string>()), " appears more than once"));
    }
    return depth <= kDeepestNesting;
  };
  Json header = Json::parse(text, check, /*allow_exceptions=*/false);
  if (!header.is_object()) return Damaged("it is not a JSON object");
  HASHERY_RETURN_IF_ERROR(status);
  return {std::move(header)};
}

bool ReadCounts(const Json& json, std::vector<int64_t>& counts) {
  if (!json.is_array()) return false;
  for (const Json& count : json) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > INT64_MAX) return false;
    counts.push_back(count.get<int64_t>());
  }
  return true;
}

absl::StatusOr<Entry> ParseEntry(const std::string& name, Json& json) {
  Entry entry{.name = name};
  std::vector<int64_t> offsets;
  if (!json.is_object() || !json["dtype"].is_string() || !ReadCounts(json["shape"], entry.shape) ||
      !ReadCounts(json["data_offsets"], offsets) || offsets.size() != 2 ||
      offsets[0] > offsets[1]) {
    return Damaged("array ", Quoted(name), " needs a dtype, a shape and two rising data_offsets");
  }
  entry.code = json["dtype"].get<std::string>();
  entry.begin = offsets[0];
  entry.end = offsets[1];
  return entry;
}

absl::Status CheckCoverage(const std::vector<Entry>& entries, int64_t present) {
  std::vector<std::pair<int64_t, int64_t>> spans;
  spans.reserve(entries.size());
  for (const Entry& entry : entries) spans.emplace_back(entry.begin, entry.end);
  std::sort(spans.begin(), spans.end());
  int64_t promised = 0;
  for (const auto& [begin, end] : spans) {
    if (begin != promised) return Damaged("its arrays overlap or leave a gap at offset ", promised);
    promised = end;
  }
  if (promised == present) return absl::OkStatus();
  return InvalidArgument(present < promised ? "cut short" : "too long", ": the header promises ",
                         promised, " bytes of arrays, and ", present, " are present");
}

// An array that is never asked for may be of a kind that no table holds.
absl::StatusOr<ArrayReader> OpenEntry(const InputFile& file, int64_t start, const Entry& entry) {
  const auto* const code = std::find(kCodes.begin(), kCodes.end(), entry.code);
  if (code == kCodes.end()) {
    return InvalidArgument("got the dtype ", Quoted(entry.code),
                           ", expected bools, integers or floats of 16 to 64 bits");
  }
  if (entry.shape.empty()) return InvalidArgument("got a single value, expected an array");
  const TensorType type{static_cast<DType>(code - kCodes.begin() + 1), entry.shape};
  HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, type.CheckedBytes());
  if (bytes != entry.end - entry.begin) {
    return Damaged(type.ToString(), " is ", bytes, " bytes, and its data_offsets span ",
                   entry.end - entry.begin);
  }
  HASHERY_ASSIGN_OR_RETURN(auto source, file.Duplicate());
  return ArrayReader(std::move(source), {.type = type, .offset = start + entry.begin});
}

}  // namespace

absl::StatusOr<ArrayArchive> OpenSafetensors(const InputFile& file) {
  HASHERY_ASSIGN_OR_RETURN(const std::shared_ptr<InputFile> kept, file.Duplicate());
  HASHERY_ASSIGN_OR_RETURN(const std::string text, ReadHeader(*kept));
  HASHERY_ASSIGN_OR_RETURN(Json header, ParseJson(text));
  ArrayArchive archive;
  std::vector<Entry> entries;
  for (auto& [name, value] : header.get_ref<Json::object_t&>()) {
    if (name != kSafetensorsMetadataName) {
      archive.names.push_back(name);
      HASHERY_ASSIGN_OR_RETURN(entries.emplace_back(), ParseEntry(name, value));
    } else if (value.is_object()) {
      for (const auto& [field, words] : value.get_ref<Json::object_t&>()) {
        if (!words.is_string()) return Damaged("the metadata ", Quoted(field), " is not text");
        archive.metadata[field] = words.get<std::string>();
      }
    }
  }
  const int64_t start = kLengthBytes + std::ssize(text);
  HASHERY_RETURN_IF_ERROR(CheckCoverage(entries, file.size() - start));
  if (entries.empty()) return InvalidArgument("it holds no arrays");
  archive.open_array = [kept, start, entries](int position) {
    return WithContext(OpenEntry(*kept, start, entries[position]),
                       absl::StrCat("array ", Quoted(entries[position].name)));
  };
  return archive;
}

absl::Status WriteSafetensors(const OutputFile& file, std::vector<ArraySource> arrays,
                              const Metadata& metadata) {
  // With the widest first and the header padded, a reader can map every array where it lies.
  std::stable_sort(arrays.begin(), arrays.end(), [](const ArraySource& a, const ArraySource& b) {
    return ByteWidth(a.type.dtype) > ByteWidth(b.type.dtype);
  });
  Json header;
  header[std::string(kSafetensorsMetadataName)] = metadata;
  int64_t end = 0;
  for (const auto& [name, type, bytes] : arrays) {
    header[name] = {{"dtype", kCodes.at(static_cast<int>(type.dtype) - 1)},
                    {"shape", type.shape},
                    {"data_offsets", Shape{end, end + bytes->size()}}};
    end += bytes->size();
  }
  std::string text = header.dump();
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  text.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
  HASHERY_RETURN_IF_ERROR(file.Write(text));

  for (const ArraySource& array : arrays) {
    for (int64_t offset = 0; offset < array.bytes->size(); offset += kCopyBytes) {
      HASHERY_ASSIGN_OR_RETURN(const std::string part, array.bytes->ReadUpTo(offset, kCopyBytes));
      HASHERY_RETURN_IF_ERROR(file.Write(part));
    }
  }
  return absl::OkStatus();
}

}  // namespace hashery::formats
