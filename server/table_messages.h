#pragma once

// Between the messages of TableService and the runtime's requests and results. A request points
// into its message.

#include <vector>

#include "engine/runtime/requests.h"
#include "hashery/v1/table.pb.h"

namespace hashery {

absl::StatusOr<TableRequest> ReadRequest(const v1::InsertRequest& message);
absl::StatusOr<TableRequest> ReadRequest(const v1::FindRequest& message);
absl::StatusOr<TableRequest> ReadRequest(const v1::EraseRequest& message);
absl::StatusOr<std::vector<TableRequest>> ReadRequest(const v1::FindManyRequest& message);
absl::StatusOr<ReadRowsRequest> ReadRequest(const v1::ReadRowsRequest& message);
absl::StatusOr<ImportRowsRequest> ReadRequest(const v1::ImportRowsRequest& message);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::ReserveRequest& message);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::ShrinkRequest& message);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::SetIndexRequest& message);
absl::StatusOr<UpkeepRequest> ReadRequest(const v1::GetStatsRequest& message);
ScanRequest ReadRequest(const v1::ScanRequest& message);

void ToProto(const TableResult& result, v1::InsertResponse* response);
void ToProto(const TableResult& result, v1::FindResponse* response);
void ToProto(const TableResult& result, v1::EraseResponse* response);

}  // namespace hashery
