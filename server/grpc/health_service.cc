#include "server/grpc/health_service.h"

#include <google/protobuf/descriptor.h>

#include "absl/strings/match.h"

namespace hashery {
namespace {

using Request = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;

// The empty name stands for the whole server.
Response::ServingStatus StatusOf(const std::string& service, bool serving) {
  const bool is_ours =
      absl::StartsWith(service, "hashery.") &&
      google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(service) != nullptr;
  if (!service.empty() && !is_ours) return Response::SERVICE_UNKNOWN;
  return serving ? Response::SERVING : Response::NOT_SERVING;
}

}  // namespace

class HealthService::Watcher final : public grpc::ServerWriteReactor<Response> {
 public:
  Watcher(HealthService& health, std::string service)
      : health_(health), service_(std::move(service)) {}

  // Called with the service's mutex held.
  void Update() {
    if (is_writing_ || is_finished_) return;
    const Response::ServingStatus status = StatusOf(service_, health_.serving_);
    if (!is_cancelled_ && status != sent_.status()) {
      sent_.set_status(status);
      is_writing_ = true;
      StartWrite(&sent_);
    } else if (is_cancelled_ || health_.stopping_) {
      is_finished_ = true;
      Finish({grpc::StatusCode::UNAVAILABLE, "the server is shutting down"});
    }
  }

  void OnWriteDone(bool sent) override {
    const std::lock_guard lock(health_.mutex_);
    is_writing_ = false;
    is_cancelled_ |= !sent;
    Update();
  }

  void OnCancel() override {
    const std::lock_guard lock(health_.mutex_);
    is_cancelled_ = true;
    Update();
  }

  void OnDone() override {
    const std::lock_guard lock(health_.mutex_);
    health_.watchers_.erase(this);
    delete this;
  }

 private:
  HealthService& health_;
  const std::string service_;
  Response sent_;
  bool is_writing_ = false;
  bool is_cancelled_ = false;
  bool is_finished_ = false;
};

void HealthService::SetServing(bool serving) {
  const std::lock_guard lock(mutex_);
  serving_ = serving && !stopping_;
  for (Watcher* watcher : std::set(watchers_)) watcher->Update();
}

void HealthService::Stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  SetServing(false);
}

grpc::ServerUnaryReactor* HealthService::Check(grpc::CallbackServerContext* context,
                                               const Request* request, Response* response) {
  std::unique_lock lock(mutex_);
  response->set_status(StatusOf(request->service(), serving_));
  lock.unlock();
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(response->status() == Response::SERVICE_UNKNOWN
                      ? grpc::Status(grpc::StatusCode::NOT_FOUND, "there is no such service")
                      : grpc::Status::OK);
  return reactor;
}

grpc::ServerWriteReactor<Response>* HealthService::Watch(grpc::CallbackServerContext* /*context*/,
                                                         const Request* request) {
  const std::lock_guard lock(mutex_);
  auto* watcher = new Watcher(*this, request->service());
  watchers_.insert(watcher);
  watcher->Update();
  return watcher;
}

}  // namespace hashery
