#include "client/formats/text/csv_writer.h"

#include "client/formats/arrays/values.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/text/hex_keys.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// How one array's entry is spread over fields.
struct Spread {
  Spread(const TensorType& array, bool hex) {
    const TensorType entry = EntryType(array);
    const bool whole = hex && IsByteKey(entry);
    field_bytes = whole ? entry.bytes() : ByteWidth(entry.dtype);
    fields = entry.bytes() / field_bytes;
    numbered = !whole && !entry.shape.empty();
  }

  int64_t field_bytes;
  int64_t fields;
  bool numbered;
};

}  // namespace

absl::Status WriteCsvHeader(const OutputFile& file, const std::vector<ColumnView>& arrays,
                            bool hex) {
  std::string header;
  for (const auto& [name, values] : arrays) {
    // Such a name needs no quotes, and no spreadsheet takes it for a formula.
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
    if (values.type.shape.empty() || values.length() != arrays.front().values.length()) {
      return InvalidArgument("CSV cannot hold arrays of different lengths; use .npz");
    }
    const Spread spread(values.type, std::exchange(hex, false));
    for (int64_t i = 0; i < spread.fields; ++i) {
      absl::StrAppend(&header, header.empty() ? "" : ",", name,
                      spread.numbered ? absl::StrCat("[", i, "]") : "");
    }
  }
  return file.Write(header + "\n");
}

absl::Status WriteCsvRecords(const OutputFile& file, const std::vector<ColumnView>& arrays,
                             bool hex) {
  std::vector<Spread> spreads;
  spreads.reserve(arrays.size());
  for (const ColumnView& array : arrays) {
    spreads.emplace_back(array.values.type, hex && spreads.empty());
  }
  std::string text;
  for (int64_t record = 0; record < arrays.front().values.length(); ++record) {
    const char* separator = "";
    for (size_t array = 0; array < arrays.size(); ++array) {
      const TensorType& type = arrays[array].values.type;
      const std::span<const std::byte> data = arrays[array].values.data;
      const Spread& spread = spreads[array];
      for (int64_t i = record * spread.fields; i < (record + 1) * spread.fields; ++i) {
        const auto* value = reinterpret_cast<const char*>(&data[i * spread.field_bytes]);
        text += std::exchange(separator, ",");
        if (hex && array == 0) {
          text += "0x";
          AppendHex(type.dtype, {value, static_cast<size_t>(spread.field_bytes)}, text);
        } else {
          AppendValue(type.dtype, value, text);
        }
      }
    }
    text += '\n';
    if (std::ssize(text) >= kCopyBytes) {
      HASHERY_RETURN_IF_ERROR(file.Write(text));
      text.clear();
    }
  }
  return file.Write(text);
}

bool HasLongIntegers(const TensorView& values) {
  constexpr uint64_t kSixteenDigits = 1'000'000'000'000'000;
  const bool is_signed = values.type.dtype == DType::kInt64;
  if (!is_signed && values.type.dtype != DType::kUint64) return false;
  for (size_t offset = 0; offset < values.data.size(); offset += sizeof(uint64_t)) {
    const auto bits = Load<uint64_t>(&values.data[offset]);
    if ((is_signed ? std::min(bits, -bits) : bits) >= kSixteenDigits) return true;
  }
  return false;
}

}  // namespace hashery::formats
