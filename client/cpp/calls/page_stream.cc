#include "client/cpp/calls/page_stream.h"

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
  if (more.value_or(false)) expectation.NoteSuccess(page.receipt());
  return more;
}

std::unique_ptr<ReplyStream<Answer>> PageStream::Start() {
  return std::make_unique<ReplyStream<Answer>>(connection_, [this](Timeout timeout) {
    v1::SameHostRequest& message = request_.message;
    request_.expectation.WriteTo(message.has_scan()
                                     ? *message.mutable_scan()->mutable_expect()
                                     : *message.mutable_scan_voxels()->mutable_expect());
    return connection_->transport().Scan(request_, timeout);
  });
}

}  // namespace hashery::internal
