#include "engine/session/kept_results.h"

#include "engine/core/status.h"

namespace hashery {
namespace {

absl::Status IdIsTaken() {
  return InvalidArgument("request_id: an earlier request of another kind or length has this id");
}

}  // namespace

std::shared_ptr<std::string> NewKeptResult(const WriteShape& write) {
  auto kept = std::make_shared<std::string>();
  AppendNumbers(*kept, write.kind, write.elements);
  return kept;
}

absl::StatusOr<Decoder> OpenKeptResult(const std::string& kept, const WriteShape& write) {
  Decoder decoder(BytesIn(kept));
  if (decoder.Take<WriteKind>() != write.kind) return IdIsTaken();
  if (decoder.Take<int64_t>() != write.elements) return IdIsTaken();
  return decoder;
}

absl::Status CloseKeptResult(const Decoder& decoder) {
  return decoder.failed() || !decoder.at_end() ? IdIsTaken() : absl::OkStatus();
}

}  // namespace hashery
