#include "bench/local_server.h"

#include <cstdlib>

#include "bench/steps.h"
#include "engine/runtime/runtime.h"
#include "server/server.h"

namespace hashery::bench {

LocalServer::LocalServer(Device& device, std::filesystem::path folder)
    : device_(device), folder_(std::move(folder)) {}

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(const Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::string folder, NewScratchFolder(run.scratch_folder));
  std::unique_ptr<LocalServer> server(new LocalServer(run.device, folder));
  HASHERY_RETURN_IF_ERROR(server->Resume());
  return server;
}

LocalServer::~LocalServer() {
  Stop().IgnoreError();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

absl::Status LocalServer::Resume() {
  HASHERY_ASSIGN_OR_RETURN(directory_, DataDirectory::Open(folder_));
  runtime_ = std::make_unique<Runtime>(device_, *directory_);
  HASHERY_RETURN_IF_ERROR(runtime_->Recover());
  HASHERY_ASSIGN_OR_RETURN(const ListenAddress any_port, ListenAddress::Parse("127.0.0.1:0"));
  HASHERY_ASSIGN_OR_RETURN(server_, Server::Start(*runtime_, {.listen = {any_port}}));
  return absl::OkStatus();
}

absl::Status LocalServer::Stop() {
  server_.reset();
  absl::Status status = runtime_ ? runtime_->Stop() : absl::OkStatus();
  runtime_.reset();
  directory_.reset();
  return status;
}

absl::StatusOr<Client> LocalServer::Connect() const {
  return Client::Connect(server_->addresses().front().ToString(),
                         {.transport = TransportKind::kGrpc});
}

TableSpec KeyAndValueSpec(Durability durability) {
  return {
      .key = {DType::kUint64}, .columns = {{"value", {DType::kUint64}}}, .durability = durability};
}

std::vector<uint64_t> NumberedKeys(int64_t first, int64_t count) {
  std::vector<uint64_t> keys(count);
  for (int64_t i = 0; i < count; ++i) keys[i] = Numbering::KeyOf(first + i);
  return keys;
}

absl::Status InsertNumbered(const TableHandle& table, int64_t first, int64_t count) {
  const std::vector<uint64_t> keys = NumberedKeys(first, count);
  return table.Insert(TensorView::Of(keys), {{"value", TensorView::Of(keys)}}).status();
}

}  // namespace hashery::bench
