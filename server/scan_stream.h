#pragma once

#include <memory>
#include <optional>

#include "server/reply.h"

namespace hashery {

// Asks for a page only when the last one has been sent. gRPC calls OnDone once the call has ended.
template <typename Page, typename Message>
class ScanStream final : public grpc::ServerWriteReactor<Message> {
 public:
  explicit ScanStream(absl::StatusOr<std::unique_ptr<Pages<Page>>> pages) {
    if (!pages.ok()) {
      this->Finish(ToGrpc(pages.status()));
      return;
    }
    pages_ = *std::move(pages);
    SendNextPage();
  }

  void OnWriteDone(bool sent) override {
    sent ? SendNextPage() : this->Finish(grpc::Status::CANCELLED);
  }
  void OnDone() override { delete this; }

 private:
  void SendNextPage() {
    pages_->Next([this](const absl::StatusOr<std::optional<Page>>& page) {
      if (!page.ok() || !page->has_value()) return this->Finish(ToGrpc(page.status()));
      message_.Clear();
      ToProto(**page, &message_);
      this->StartWrite(&message_);
    });
  }

  std::unique_ptr<Pages<Page>> pages_;
  Message message_;
};

}  // namespace hashery
