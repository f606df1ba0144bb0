#pragma once

#include <memory>

#include "engine/runtime/runtime.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace hashery {

// The services of hashery.v1. Each only translates between messages and the runtime's types.
std::unique_ptr<grpc::Service> NewGridService(Runtime& runtime);
std::unique_ptr<grpc::Service> NewSessionService(Runtime& runtime);
std::unique_ptr<grpc::Service> NewStorageService(Runtime& runtime);
std::unique_ptr<grpc::Service> NewTableService(Runtime& runtime);
std::unique_ptr<grpc::Service> NewVoxelService(Runtime& runtime);

}  // namespace hashery
