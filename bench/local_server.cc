#include "bench/local_server.h"

#include <cstdlib>
#include <future>

#include "bench/requests/child_process.h"
#include "bench/requests/traffic.h"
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

absl::StatusOr<std::vector<double>> RunCallers(const LocalServer& server, const std::string& table,
                                               int count, const TimedCalls& caller) {
  const auto run = [&](int number) -> absl::StatusOr<std::vector<double>> {
    HASHERY_ASSIGN_OR_RETURN(const Client client, server.Connect());
    HASHERY_ASSIGN_OR_RETURN(const TableHandle handle, client.OpenTable(table));
    return caller(number, handle);
  };
  std::vector<std::future<absl::StatusOr<std::vector<double>>>> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) {
    threads.push_back(std::async(std::launch::async, run, number));
  }
  std::vector<double> times;
  for (auto& thread : threads) {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<double> own, thread.get());
    times.insert(times.end(), own.begin(), own.end());
  }
  return times;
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

absl::StatusOr<std::vector<double>> FindWhile(const TableHandle& table, int seed, int64_t size,
                                              int64_t batch,
                                              const std::function<bool(size_t calls)>& goes_on) {
  std::vector<uint64_t> keys(batch);
  FillWithKeys(keys, size, seed);
  std::vector<double> times;
  while (goes_on(times.size())) {
    const double start = Now();
    HASHERY_ASSIGN_OR_RETURN(const FindReply found, table.Find(TensorView::Of(keys)));
    times.push_back(Now() - start);
    if (!std::ranges::equal(found.column("value")->values<uint64_t>(), keys)) {
      return absl::InternalError("a find through the server gave wrong values");
    }
  }
  return times;
}

}  // namespace hashery::bench
