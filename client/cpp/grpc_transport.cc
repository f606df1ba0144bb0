// The one source of the client that includes gRPC, which is slow to compile.

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <string>

#include "client/cpp/address.h"
#include "client/cpp/grpc_streams.h"
#include "client/cpp/transport.h"
#include "engine/core/limits.h"
#include "hashery/v1/grid.grpc.pb.h"
#include "hashery/v1/session.grpc.pb.h"
#include "hashery/v1/storage.grpc.pb.h"
#include "hashery/v1/table.grpc.pb.h"
#include "hashery/v1/voxel.grpc.pb.h"
#include "proto/grpc_target.h"

namespace hashery::internal {
namespace {

using Grids = v1::GridService::Stub;
using Sessions = v1::SessionService::Stub;
using StorageCalls = v1::StorageService::Stub;
using Tables = v1::TableService::Stub;
using VoxelCalls = v1::VoxelService::Stub;

std::shared_ptr<grpc::Channel> OpenChannel(absl::string_view address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kLargestMessageBytes);
  arguments.SetMaxSendMessageSize(kLargestMessageBytes);
  // Otherwise every channel of this process to one address shares one socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own ceiling of two minutes would hide a restarted server for that long.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // A restarted server may have the same name at another address, as a pod does.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  if (IsOnThisHost(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::string target =
      absl::StrCat(IsUnixSocket(address) ? "" : "dns:///", EscapeSocketPath(address));
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

template <typename Stub, typename Request, typename Reply>
absl::StatusOr<Reply> Call(Stub& stub,
                           grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                        Reply*),
                           const Request& request, Timeout timeout) {
  grpc::ClientContext context;
  context.set_deadline(Deadline(timeout));
  Reply reply;
  const grpc::Status status = (stub.*method)(&context, request, &reply);
  if (!status.ok()) return FromGrpc(status);
  return reply;
}

class GrpcTransport final : public Transport {
 public:
  explicit GrpcTransport(absl::string_view address) : channel_(OpenChannel(address)) {}

  bool AwaitConnection(std::chrono::milliseconds patience) override {
    return channel_->WaitForConnected(Deadline(patience));
  }

  Reply<v1::ServerInfo> Send(const v1::GetServerInfoRequest& request, Timeout timeout) override {
    return Call(sessions_, &Sessions::GetServerInfo, request, timeout);
  }
  Reply<v1::Session> Send(const v1::CreateSessionRequest& request, Timeout timeout) override {
    return Call(sessions_, &Sessions::CreateSession, request, timeout);
  }
  Reply<v1::Session> Send(const v1::GetSessionRequest& request, Timeout timeout) override {
    return Call(sessions_, &Sessions::GetSession, request, timeout);
  }
  Reply<v1::ListSessionsResponse> Send(const v1::ListSessionsRequest& request,
                                       Timeout timeout) override {
    return Call(sessions_, &Sessions::ListSessions, request, timeout);
  }
  Reply<v1::Session> Send(const v1::ClearSessionRequest& request, Timeout timeout) override {
    return Call(sessions_, &Sessions::ClearSession, request, timeout);
  }
  Reply<v1::DeleteSessionResponse> Send(const v1::DeleteSessionRequest& request,
                                        Timeout timeout) override {
    return Call(sessions_, &Sessions::DeleteSession, request, timeout);
  }
  Reply<v1::Session> Send(const v1::RenameSessionRequest& request, Timeout timeout) override {
    return Call(sessions_, &Sessions::RenameSession, request, timeout);
  }
  Reply<v1::Session> Send(const v1::SnapshotRequest& request, Timeout timeout) override {
    return Call(storage_, &StorageCalls::Snapshot, request, timeout);
  }
  Reply<v1::InsertResponse> Send(const v1::InsertRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::Insert, request, timeout);
  }
  Reply<v1::FindResponse> Send(const v1::FindRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::Find, request, timeout);
  }
  Reply<v1::EraseResponse> Send(const v1::EraseRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::Erase, request, timeout);
  }
  Reply<v1::FindManyResponse> Send(const v1::FindManyRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::FindMany, request, timeout);
  }
  Reply<v1::RowBatch> Send(const v1::ReadRowsRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::ReadRows, request, timeout);
  }
  Reply<v1::ImportRowsResponse> Send(const v1::ImportRowsRequest& request,
                                     Timeout timeout) override {
    return Call(tables_, &Tables::ImportRows, request, timeout);
  }
  Reply<v1::TableStats> Send(const v1::ReserveRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::Reserve, request, timeout);
  }
  Reply<v1::TableStats> Send(const v1::ShrinkRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::Shrink, request, timeout);
  }
  Reply<v1::TableStats> Send(const v1::SetIndexRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::SetIndex, request, timeout);
  }
  Reply<v1::TableStats> Send(const v1::GetStatsRequest& request, Timeout timeout) override {
    return Call(tables_, &Tables::GetStats, request, timeout);
  }
  Reply<v1::InsertPointsResponse> Send(const v1::InsertPointsRequest& request,
                                       Timeout timeout) override {
    return Call(grids_, &Grids::InsertPoints, request, timeout);
  }
  Reply<v1::VoxelBatch> Send(const v1::FindVoxelsRequest& request, Timeout timeout) override {
    return Call(grids_, &Grids::FindVoxels, request, timeout);
  }
  Reply<v1::VoxelBatch> Send(const v1::FindNearestRequest& request, Timeout timeout) override {
    return Call(grids_, &Grids::FindNearest, request, timeout);
  }
  Reply<v1::EraseVoxelsResponse> Send(const v1::EraseVoxelsRequest& request,
                                      Timeout timeout) override {
    return Call(grids_, &Grids::EraseVoxels, request, timeout);
  }
  Reply<v1::VoxelizeResponse> Send(const v1::VoxelizeRequest& request, Timeout timeout) override {
    return Call(voxels_, &VoxelCalls::Voxelize, request, timeout);
  }

  Replies<v1::RowBatch> Start(const v1::ScanRequest& request, Timeout timeout) override {
    return std::make_unique<GrpcDownload<v1::RowBatch>>(tables_, &Tables::AsyncScan, request,
                                                        timeout);
  }
  Replies<v1::VoxelBatch> Start(const v1::ScanVoxelsRequest& request, Timeout timeout) override {
    return std::make_unique<GrpcDownload<v1::VoxelBatch>>(grids_, &Grids::AsyncScanVoxels, request,
                                                          timeout);
  }
  Replies<v1::BackupChunk> Start(const v1::BackupRequest& request, Timeout timeout) override {
    return std::make_unique<GrpcDownload<v1::BackupChunk>>(storage_, &StorageCalls::AsyncBackup,
                                                           request, timeout);
  }
  std::unique_ptr<Upload> StartRestore(Timeout timeout) override {
    return std::make_unique<GrpcUpload>(storage_, timeout);
  }

 private:
  const std::shared_ptr<grpc::Channel> channel_;
  Grids grids_{channel_};
  Sessions sessions_{channel_};
  StorageCalls storage_{channel_};
  Tables tables_{channel_};
  VoxelCalls voxels_{channel_};
};

}  // namespace

std::unique_ptr<Transport> NewGrpcTransport(absl::string_view address) {
  return std::make_unique<GrpcTransport>(address);
}

}  // namespace hashery::internal
