#include "engine/mapped/layout.h"

#include <span>
#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/version.h"
#include "engine/storage/encoding.h"
#include "engine/table/columns.h"

namespace hashery::mapped {
namespace {

using table_steps::DefaultValue;

// Far past any device, and safe to add up.
constexpr int64_t kLargestPiece = int64_t{1} << 46;
constexpr int32_t kMostPieces = 1 << 16;

void AppendShortText(std::string& to, const std::string& text) {
  AppendNumbers(to, static_cast<uint8_t>(text.size()));
  to += text;
}

std::string TakeShortText(Decoder& decoder) {
  std::string text;
  AppendBytes(text, decoder.TakeArray(decoder.Take<uint8_t>(), 1));
  return text;
}

DefaultValue TakeColumn(Decoder& decoder) {
  const auto kind = decoder.TakeBetween(DefaultValue::Kind::kConstant, DefaultValue::Kind::kNormal);
  const DType dtype = decoder.TakeBetween(DType::kBool, DType::kFloat64);
  return {kind,
          dtype,
          static_cast<int>(ByteWidth(dtype)),
          decoder.TakeBetween<int64_t>(1, kMaxRowBytes),
          decoder.Take<uint64_t>(),
          decoder.Take<double>(),
          decoder.Take<double>()};
}

}  // namespace

Layout Layout::Of(const SharedArrays& shared, std::string gpu_uuid) {
  Layout layout{std::move(gpu_uuid), static_cast<int32_t>(shared.key.bytes()), shared.index};
  for (const ColumnSpec& column : shared.columns) {
    layout.columns.push_back(DefaultOf(column).value_or(ZeroOf(column)));
  }
  for (const auto& array : shared.arrays) {
    layout.pieces.push_back(array == nullptr ? std::vector<int64_t>() : array->PieceBytes());
  }
  return layout;
}

std::string Layout::Encode() const {
  std::string to;
  AppendShortText(to, Version());
  AppendShortText(to, gpu_uuid);
  AppendNumbers(to, key_bytes, index.kind, index.seed, index.first_buckets,
                static_cast<int32_t>(columns.size()));
  for (const DefaultValue& each : columns) {
    AppendNumbers(to, each.kind, each.dtype, each.numbers, each.bits, each.offset, each.scale);
  }
  for (const std::vector<int64_t>& array : pieces) {
    AppendNumbers(to, static_cast<int32_t>(array.size()));
    for (const int64_t bytes : array) AppendNumbers(to, bytes);
  }
  return to;
}

absl::StatusOr<Layout> Layout::Decode(absl::string_view bytes) {
  Decoder decoder(std::as_bytes(std::span(bytes.data(), bytes.size())));
  if (const std::string release = TakeShortText(decoder); release != Version()) {
    return absl::FailedPreconditionError(
        absl::StrCat("a table can be mapped only by the server's own release, which is ",
                     Quoted(release), "; this library is ", Version()));
  }
  Layout layout{TakeShortText(decoder),
                decoder.TakeBetween<int32_t>(1, kMaxKeyBytes),
                {decoder.TakeBetween(IndexKind::kLinear, IndexKind::kSlab),
                 decoder.Take<uint64_t>(), decoder.TakeBetween<uint64_t>(2, UINT32_MAX)}};
  layout.columns.resize(decoder.TakeBetween<int32_t>(0, kMaxColumns));
  for (DefaultValue& column : layout.columns) column = TakeColumn(decoder);
  layout.pieces.resize(SharedArrays::kFirstColumn + layout.columns.size());
  for (std::vector<int64_t>& array : layout.pieces) {
    array.resize(decoder.TakeBetween<int32_t>(0, kMostPieces));
    for (int64_t& piece : array) piece = decoder.TakeBetween(Mapping::kUnit, kLargestPiece);
  }
  if (decoder.failed() || !decoder.at_end()) {
    return absl::InternalError("the server's layout of the mapped table is malformed");
  }
  return layout;
}

}  // namespace hashery::mapped
