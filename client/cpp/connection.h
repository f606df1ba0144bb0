#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/client.h"
#include "proto/convert.h"

namespace hashery::internal {

// The replies to a scan. It may outlive its connection, and cancels the scan when destroyed.
class PageStream {
 public:
  virtual ~PageStream() = default;

  // Returns false at the end. After that or an error, it gives the same again.
  virtual absl::StatusOr<bool> Next(v1::RowBatch& page) = 0;
};

// Carries the messages of hashery.v1 to one server and back. Thread-safe.
class Connection {
 public:
  // Succeeds once the server has answered.
  static absl::StatusOr<std::shared_ptr<const Connection>> Open(absl::string_view address,
                                                                const ConnectOptions& options);
  virtual ~Connection() = default;

  // Refuses a request of this size if the server would, so that its bytes are never copied.
  virtual absl::Status CheckRequestSize(int64_t bytes) const = 0;

  virtual absl::StatusOr<v1::ServerInfo> Call(const v1::GetServerInfoRequest&) const = 0;
  virtual absl::StatusOr<v1::Session> Call(const v1::CreateSessionRequest&) const = 0;
  virtual absl::StatusOr<v1::Session> Call(const v1::GetSessionRequest&) const = 0;
  virtual absl::StatusOr<v1::ListSessionsResponse> Call(const v1::ListSessionsRequest&) const = 0;
  virtual absl::StatusOr<v1::Session> Call(const v1::ClearSessionRequest&) const = 0;
  virtual absl::StatusOr<v1::DeleteSessionResponse> Call(const v1::DeleteSessionRequest&) const = 0;
  virtual absl::StatusOr<v1::InsertResponse> Call(const v1::InsertRequest&) const = 0;
  virtual absl::StatusOr<v1::FindResponse> Call(const v1::FindRequest&) const = 0;
  virtual absl::StatusOr<v1::EraseResponse> Call(const v1::EraseRequest&) const = 0;
  virtual absl::StatusOr<v1::Session> Call(const v1::RenameSessionRequest&) const = 0;
  virtual absl::StatusOr<v1::FindManyResponse> Call(const v1::FindManyRequest&) const = 0;
  virtual absl::StatusOr<v1::RowBatch> Call(const v1::ReadRowsRequest&) const = 0;
  virtual absl::StatusOr<v1::ImportRowsResponse> Call(const v1::ImportRowsRequest&) const = 0;
  virtual absl::StatusOr<v1::TableStats> Call(const v1::ReserveRequest&) const = 0;
  virtual absl::StatusOr<v1::TableStats> Call(const v1::ShrinkRequest&) const = 0;
  virtual absl::StatusOr<v1::TableStats> Call(const v1::SetIndexRequest&) const = 0;
  virtual absl::StatusOr<v1::TableStats> Call(const v1::GetStatsRequest&) const = 0;
  virtual std::unique_ptr<PageStream> Call(const v1::ScanRequest&) const = 0;
  virtual absl::StatusOr<v1::VoxelizeResponse> Call(const v1::VoxelizeRequest&) const = 0;
};

}  // namespace hashery::internal
