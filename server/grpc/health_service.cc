#include "server/grpc/health_service.h"

#include <google/protobuf/descriptor.h>

#include "absl/strings/match.h"
#include "server/grpc/rpc.h"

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

class HealthService::Watcher final : public RpcWith<grpc::ServerAsyncWriter<Response>, Request>,
                                     public std::enable_shared_from_this<Watcher> {
 public:
  using RpcWith::RpcWith;

  // Before the call can start.
  void Await(HealthService& health, void* tag) {
    health_ = &health;
    health.RequestWatch(&context(), &request, &stream, loop().queue(), loop().queue(), tag);
  }

  void Start() {
    const std::lock_guard lock(health_->mutex_);
    if (has_ended()) return;
    health_->watchers_.insert(this);
    Update();
  }

  void End() override {
    const std::lock_guard lock(health_->mutex_);
    Rpc::End();
    health_->watchers_.erase(this);
  }

  // Called with the service's mutex held.
  void Update() {
    if (is_sending_ || has_ended()) return;
    const Response::ServingStatus status = StatusOf(request.service(), health_->serving_);
    if (status != sent_.status()) {
      sent_.set_status(status);
      is_sending_ = true;
      stream.Write(sent_, EventLoop::Then([self = shared_from_this()](bool sent) {
                     const std::lock_guard lock(self->health_->mutex_);
                     self->is_sending_ = !sent;
                     self->Update();
                   }));
    } else if (health_->stopping_) {
      is_sending_ = true;
      stream.Finish({grpc::StatusCode::UNAVAILABLE, "the server is shutting down"},
                    Keeping(shared_from_this()));
    }
  }

 private:
  HealthService* health_ = nullptr;
  Response sent_;
  // It stays set once nothing more can be sent.
  bool is_sending_ = false;
};

void HealthService::SetServing(bool serving) {
  const std::lock_guard lock(mutex_);
  serving_ = serving && !stopping_;
  for (Watcher* watcher : watchers_) watcher->Update();
}

void HealthService::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  SetServing(false);
}

void HealthService::ServeOn(EventLoop& loop) {
  ServeChecks(loop);
  Serve<Watcher>(
      loop, {[this](Watcher& watcher, void* tag) { watcher.Await(*this, tag); }, &Watcher::Start});
}

void HealthService::ServeChecks(EventLoop& loop) {
  using CheckRpc = RpcWith<grpc::ServerAsyncResponseWriter<Response>, Request>;
  const auto request = [this, queue = loop.queue()](CheckRpc& rpc, void* tag) {
    RequestCheck(&rpc.context(), &rpc.request, &rpc.stream, queue, queue, tag);
  };
  const auto serve = [this](const std::shared_ptr<CheckRpc>& rpc) {
    Response response;
    std::unique_lock lock(mutex_);
    response.set_status(StatusOf(rpc->request.service(), serving_ && is_alive_()));
    lock.unlock();
    if (response.status() == Response::SERVICE_UNKNOWN) {
      return rpc->stream.FinishWithError({grpc::StatusCode::NOT_FOUND, "there is no such service"},
                                         Keeping(rpc));
    }
    rpc->stream.Finish(response, grpc::Status::OK, Keeping(rpc));
  };
  Serve<CheckRpc>(loop, {request, serve});
}

}  // namespace hashery
