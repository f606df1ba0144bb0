#include "client/cpp/page_stream.h"

#include <utility>

namespace hashery::internal {

PageStream::PageStream(std::shared_ptr<const Connection> connection, ScanRequest request)
    : connection_(std::move(connection)), request_(std::move(request)), replies_(Start()) {}

absl::StatusOr<bool> PageStream::Next(Answer& page) {
  Expectation& expectation = request_.expectation;
  absl::StatusOr<bool> more = replies_->Next(page);
  while (!has_begun_ && absl::IsDataLoss(more.status()) && !expectation.NoteLoss()) {
    replies_ = Start();
    more = replies_->Next(page);
  }
  has_begun_ = true;
  if (more.value_or(false)) expectation.NoteSuccess(page.reply());
  return more;
}

std::unique_ptr<ReplyStream<Answer>> PageStream::Start() {
  return std::make_unique<ReplyStream<Answer>>(connection_, [this](Timeout timeout) {
    v1::SameHostRequest& message = request_.message;
    if (message.has_scan()) request_.expectation.WriteTo(*message.mutable_scan());
    if (message.has_scan_voxels()) request_.expectation.WriteTo(*message.mutable_scan_voxels());
    return connection_->transport().Scan(request_, timeout);
  });
}

}  // namespace hashery::internal
