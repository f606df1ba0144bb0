#pragma once

#include <memory>
#include <vector>

#include "server/server_context.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace hashery {

class Pipelines;

// The services of hashery.v1 whose calls are operations, scans or pipelines.
std::vector<std::unique_ptr<grpc::Service>> NewOperationServices(ServerContext& context,
                                                                 Pipelines& pipelines);

std::unique_ptr<grpc::Service> NewStorageService(ServerContext& context);

}  // namespace hashery
