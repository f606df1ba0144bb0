#pragma once

#include <variant>
#include <vector>

#include "engine/batching/requests.h"
#include "hashery/v1/pipeline.pb.h"
#include "proto/convert.h"
#include "server/tensors.h"

// Between the messages of hashery.v1 and the runtime's requests and results. A request may point
// into its message.

namespace hashery {

// table_messages.cc
absl::StatusOr<TableRequest> ReadRequest(const v1::InsertRequest& message, ReadTensor read);
absl::StatusOr<TableRequest> ReadRequest(const v1::FindRequest& message, ReadTensor read);
absl::StatusOr<TableRequest> ReadRequest(const v1::EraseRequest& message, ReadTensor read);
absl::StatusOr<std::vector<TableRequest>> ReadRequest(const v1::FindManyRequest& message,
                                                      ReadTensor read);
absl::StatusOr<ReadRowsRequest> ReadRequest(const v1::ReadRowsRequest& message, ReadTensor read);
absl::StatusOr<ImportRowsRequest> ReadRequest(const v1::ImportRowsRequest& message,
                                              ReadTensor read);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::ReserveRequest& message);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::ShrinkRequest& message);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::SetIndexRequest& message);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::GetStatsRequest& message);
absl::StatusOr<ClearRequest> ReadRequest(const v1::ClearSessionRequest& message);
ScanRequest ReadRequest(const v1::ScanRequest& message);

void WriteReply(const TableResult& result, v1::InsertResponse* reply, ReplyTensors& tensors);
void WriteReply(const TableResult& result, v1::FindResponse* reply, ReplyTensors& tensors);
void WriteReply(const TableResult& result, v1::EraseResponse* reply, ReplyTensors& tensors);
void WriteReply(const RowBatchView& batch, v1::RowBatch* reply, ReplyTensors& tensors);
void WriteColumns(const std::vector<ColumnView>& columns,
                  google::protobuf::RepeatedPtrField<v1::ColumnValues>* messages,
                  ReplyTensors& tensors);

// voxel_messages.cc
absl::StatusOr<InsertPointsRequest> ReadRequest(const v1::InsertPointsRequest& message,
                                                ReadTensor read);
absl::StatusOr<FindVoxelsRequest> ReadRequest(const v1::FindVoxelsRequest& message,
                                              ReadTensor read);
absl::StatusOr<FindVoxelsRequest> ReadRequest(const v1::FindNearestRequest& message,
                                              ReadTensor read);
absl::StatusOr<EraseVoxelsRequest> ReadRequest(const v1::EraseVoxelsRequest& message,
                                               ReadTensor read);
absl::StatusOr<VoxelizeRequest> ReadRequest(const v1::VoxelizeRequest& message, ReadTensor read);
absl::StatusOr<ScanVoxelsRequest> ReadRequest(const v1::ScanVoxelsRequest& message);

void WriteReply(const VoxelBatchView& batch, v1::VoxelBatch* reply, ReplyTensors& tensors);
void WriteReply(const EraseVoxelsResult& result, v1::EraseVoxelsResponse* reply,
                ReplyTensors& tensors);
void WriteReply(const VoxelizeResult& result, v1::VoxelizeResponse* reply, ReplyTensors& tensors);

// For results that have no tensors, and for none.
template <typename Result, typename Reply>
void WriteReply(const Result& result, Reply* reply, ReplyTensors& /*tensors*/) {
  if constexpr (!std::is_same_v<Result, std::monostate>) ToProto(result, reply);
}

}  // namespace hashery
