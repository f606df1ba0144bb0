#pragma once

#include <memory>
#include <vector>

#include "server/grpc/raw_service.h"
#include "server/server_context.h"

namespace hashery {

class Pipelines;

// A service of hashery.v1 whose calls are operations, scans or pipelines. It finds its methods in
// the protocol's descriptors, so a new operation needs no code here.
class OperationService final : public RawService {
 public:
  static std::vector<std::unique_ptr<OperationService>> All();

  explicit OperationService(const google::protobuf::ServiceDescriptor& service);

  // Once the server has started.
  void ServeOn(EventLoop& loop, ServerContext& context, Pipelines& pipelines);

 private:
  const google::protobuf::ServiceDescriptor& service_;
};

std::unique_ptr<grpc::Service> NewStorageService(ServerContext& context);

}  // namespace hashery
