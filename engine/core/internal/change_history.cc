#include "engine/core/internal/change_history.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

// More than an erasure takes beside its keys.
constexpr int64_t kErasureOverhead = 128;

std::string TextOf(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::span<const std::byte> BytesOf(const std::string& text) {
  return std::as_bytes(std::span(text));
}

}  // namespace

absl::Status ChangeHistory::Add(const ChangeNote& note, int64_t end_row) {
  switch (note.kind) {
    case ChangeNote::Kind::kErased:
      return AddErased(note, end_row);
    case ChangeNote::Kind::kForgotten:
      ForgetUpTo(note.version);
      break;
    case ChangeNote::Kind::kColumnAdded:
      added_columns_[TextOf(note.subject)] = note.version;
      break;
    case ChangeNote::Kind::kCopied: {
      auto text = std::make_shared<const std::string>(TextOf(note.subject));
      HASHERY_RETURN_IF_ERROR(ValidateSourceVersion(*text));
      source_version_ = std::move(text);
      copied_at_ = note.version;
      break;
    }
  }
  return absl::OkStatus();
}

absl::Status ChangeHistory::ValidateSourceVersion(const std::string& text) {
  constexpr size_t kLongest = size_t{64} << 10;
  if (!text.empty() && text.size() <= kLongest && std::ranges::all_of(text, absl::ascii_isprint)) {
    return absl::OkStatus();
  }
  return InvalidArgument("version: expected 1 to ", kLongest, " printable ASCII characters");
}

absl::Status ChangeHistory::AddErased(const ChangeNote& note, int64_t end_row) {
  const int64_t newest = erasures_.empty() ? oldest_version_ : erasures_.back().version;
  if (note.version <= newest || std::ssize(note.subject) % key_bytes_ != 0) {
    return InvalidArgument("the erased keys of version ", note.version, " are out of place");
  }
  erasures_.push_back({note.version, std::make_shared<const std::string>(TextOf(note.subject))});
  bytes_ += std::ssize(note.subject) + kErasureOverhead;
  const int64_t most = std::clamp(end_row * key_bytes_, kLeastBytes, kMostBytes);
  while (bytes_ > most) ForgetUpTo(erasures_.front().version);
  return absl::OkStatus();
}

void ChangeHistory::ForgetUpTo(int64_t version) {
  oldest_version_ = std::max(oldest_version_, version);
  for (; !erasures_.empty() && erasures_.front().version <= version; erasures_.pop_front()) {
    bytes_ -= std::ssize(*erasures_.front().keys) + kErasureOverhead;
  }
}

void ChangeHistory::KeepColumns(const std::vector<ColumnSpec>& columns) {
  std::erase_if(added_columns_, [&](const auto& added) {
    return std::ranges::count(columns, added.first, &ColumnSpec::name) == 0;
  });
}

void ChangeHistory::ForEachNote(
    absl::FunctionRef<void(const ChangeNote&, const SharedBytes&)> take) const {
  using Kind = ChangeNote::Kind;
  if (oldest_version_ > 0) take({Kind::kForgotten, oldest_version_}, nullptr);
  for (const auto& [version, keys] : erasures_)
    take({Kind::kErased, version, BytesOf(*keys)}, keys);
  for (const auto& [name, version] : added_columns_) {
    take({Kind::kColumnAdded, version, BytesOf(name)}, nullptr);
  }
  if (is_copy()) take({Kind::kCopied, copied_at_, BytesOf(*source_version_)}, source_version_);
}

int64_t ChangeHistory::VersionThatAdded(const std::string& column) const {
  const auto added = added_columns_.find(column);
  return added == added_columns_.end() ? 0 : added->second;
}

std::string ChangeHistory::ReadErased(Place& place, int64_t last_version, int64_t most) const {
  std::string keys;
  auto next = std::ranges::lower_bound(erasures_, place.version, {}, &Erasure::version);
  for (; next != erasures_.end() && next->version <= last_version; ++next) {
    const int64_t count = std::ssize(*next->keys) / key_bytes_;
    const int64_t first = next->version == place.version ? std::min(place.offset, count) : 0;
    const int64_t taken = std::min(count - first, most - std::ssize(keys) / key_bytes_);
    keys.append(*next->keys, first * key_bytes_, taken * key_bytes_);
    place = {next->version, first + taken};
    if (place.offset < count) return keys;
  }
  place = {last_version + 1};
  return keys;
}

}  // namespace hashery
