#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/retrier.h"
#include "hashery/v1/grid.pb.h"
#include "hashery/v1/session.pb.h"
#include "hashery/v1/storage.pb.h"
#include "hashery/v1/table.pb.h"
#include "hashery/v1/voxel.pb.h"

namespace hashery::internal {

// The replies to one request. Destroying it cancels the rest.
template <typename Message>
class Download {
 public:
  virtual ~Download() = default;

  // Returns false at the end. After that or an error, it gives the same again.
  virtual absl::StatusOr<bool> Next(Message& message, Timeout timeout) = 0;
};

// The pieces of a restore. Destroying it before Finish cancels the restore.
class Upload {
 public:
  virtual ~Upload() = default;

  // Returns false if the call is over, and Finish then says why.
  virtual bool Write(const v1::RestoreRequest& piece) = 0;
  virtual absl::StatusOr<v1::Session> Finish() = 0;
};

// Carries the messages of hashery.v1 to one server and back, each once. Thread-safe.
class Transport {
 public:
  template <typename Message>
  using Reply = absl::StatusOr<Message>;
  template <typename Message>
  using Replies = std::unique_ptr<Download<Message>>;

  virtual ~Transport() = default;

  // Whether there is a connection, or comes to be one in this time.
  virtual bool AwaitConnection(std::chrono::milliseconds patience) = 0;

  virtual Reply<v1::ServerInfo> Send(const v1::GetServerInfoRequest&, Timeout) = 0;
  virtual Reply<v1::Session> Send(const v1::CreateSessionRequest&, Timeout) = 0;
  virtual Reply<v1::Session> Send(const v1::GetSessionRequest&, Timeout) = 0;
  virtual Reply<v1::ListSessionsResponse> Send(const v1::ListSessionsRequest&, Timeout) = 0;
  virtual Reply<v1::Session> Send(const v1::ClearSessionRequest&, Timeout) = 0;
  virtual Reply<v1::DeleteSessionResponse> Send(const v1::DeleteSessionRequest&, Timeout) = 0;
  virtual Reply<v1::Session> Send(const v1::RenameSessionRequest&, Timeout) = 0;
  virtual Reply<v1::Session> Send(const v1::SnapshotRequest&, Timeout) = 0;
  virtual Reply<v1::InsertResponse> Send(const v1::InsertRequest&, Timeout) = 0;
  virtual Reply<v1::FindResponse> Send(const v1::FindRequest&, Timeout) = 0;
  virtual Reply<v1::EraseResponse> Send(const v1::EraseRequest&, Timeout) = 0;
  virtual Reply<v1::FindManyResponse> Send(const v1::FindManyRequest&, Timeout) = 0;
  virtual Reply<v1::RowBatch> Send(const v1::ReadRowsRequest&, Timeout) = 0;
  virtual Reply<v1::ImportRowsResponse> Send(const v1::ImportRowsRequest&, Timeout) = 0;
  virtual Reply<v1::TableStats> Send(const v1::ReserveRequest&, Timeout) = 0;
  virtual Reply<v1::TableStats> Send(const v1::ShrinkRequest&, Timeout) = 0;
  virtual Reply<v1::TableStats> Send(const v1::SetIndexRequest&, Timeout) = 0;
  virtual Reply<v1::TableStats> Send(const v1::GetStatsRequest&, Timeout) = 0;
  virtual Reply<v1::InsertPointsResponse> Send(const v1::InsertPointsRequest&, Timeout) = 0;
  virtual Reply<v1::VoxelBatch> Send(const v1::FindVoxelsRequest&, Timeout) = 0;
  virtual Reply<v1::VoxelBatch> Send(const v1::FindNearestRequest&, Timeout) = 0;
  virtual Reply<v1::EraseVoxelsResponse> Send(const v1::EraseVoxelsRequest&, Timeout) = 0;
  virtual Reply<v1::VoxelizeResponse> Send(const v1::VoxelizeRequest&, Timeout) = 0;

  // The timeout holds for each step of a stream, and not for all of it.
  virtual Replies<v1::RowBatch> Start(const v1::ScanRequest&, Timeout) = 0;
  virtual Replies<v1::VoxelBatch> Start(const v1::ScanVoxelsRequest&, Timeout) = 0;
  virtual Replies<v1::BackupChunk> Start(const v1::BackupRequest&, Timeout) = 0;
  virtual std::unique_ptr<Upload> StartRestore(Timeout) = 0;
};

// It connects at its first call. `address` has passed ValidateAddress.
std::unique_ptr<Transport> NewGrpcTransport(absl::string_view address);

}  // namespace hashery::internal
