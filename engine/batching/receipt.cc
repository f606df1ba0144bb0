#include "engine/batching/receipt.h"

#include <endian.h>

#include <array>
#include <cstring>

#include "engine/core/internal/identity.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

// Big-endian, so that clients can order two receipts as bytes.
using ReceiptWords = std::array<uint64_t, 5>;

}  // namespace

absl::StatusOr<Receipt> Receipt::Decode(absl::string_view bytes) {
  ReceiptWords words{};
  if (bytes.size() != sizeof(words)) {
    return InvalidArgument("expect.receipts: got ", bytes.size(), " bytes, expected the ",
                           sizeof(words), " of a reply's receipt");
  }
  std::memcpy(words.data(), bytes.data(), sizeof(words));
  for (uint64_t& word : words) word = be64toh(word);
  return Receipt{words[0], {words[1], static_cast<int64_t>(words[2])}, words[3], words[4]};
}

std::string Receipt::Encode() const {
  if (session_id == 0) return "";
  ReceiptWords words = {session_id, version.epoch, static_cast<uint64_t>(version.number), origin,
                        serial};
  for (uint64_t& word : words) word = htobe64(word);
  return {reinterpret_cast<const char*>(words.data()), sizeof(words)};
}

absl::Status ExplainMissingVersion(const std::string& name, const Receipt& seen, const Receipt& now,
                                   const History& loaded, bool directory_never_had_it) {
  const auto lost = [&](const auto&... what_happened) {
    return LossOfWrites("the session ", Quoted(name), " ", what_happened...);
  };
  if (seen.session_id == now.session_id) {
    return lost(
        "has lost writes that this caller saw: it saw version ", seen.version.number,
        ", and a restart brought back version ", loaded.latest().number,
        ". Only the durability sync keeps every write, and only in the same data directory");
  }
  if (seen.origin != now.origin) {
    return lost(
        "is not the one that this caller saw, and does not hold what it saw: the server has "
        "another data directory, or the address leads to more than one server");
  }
  if (seen.serial < now.serial) {
    if (!directory_never_had_it) return absl::OkStatus();
    return lost(
        "is not the one that this caller saw: the server was started on an older copy of its data "
        "directory, which never had that one");
  }
  return lost(
      "is older than the one that this caller saw under that name: the server was started on an "
      "older copy of its data directory");
}

}  // namespace hashery
