#pragma once

#include <memory>

#include "client/cpp/transport/connection.h"

namespace hashery::internal {

// The pages of one scan on one server, which starts at once. Destroying it cancels the rest.
class PageStream {
 public:
  PageStream(std::shared_ptr<const Connection> connection, ScanRequest request);
  PageStream(const PageStream&) = delete;
  PageStream& operator=(const PageStream&) = delete;

  // Returns false at the end. After that or an error, it gives the same again.
  absl::StatusOr<bool> Next(Answer& page);

 private:
  std::unique_ptr<ReplyStream<Answer>> Start();

  const std::shared_ptr<const Connection> connection_;
  ScanRequest request_;
  std::unique_ptr<ReplyStream<Answer>> replies_;
  bool has_begun_ = false;
};

}  // namespace hashery::internal
