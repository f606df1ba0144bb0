#include "server/grpc/health_service.h"

#include <google/protobuf/descriptor.h>

#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/impl/rpc_service_method.h"
#include "server/grpc/rpc.h"

namespace hashery {

// It is served as a stream of one request, so that Arrivals can end it while that is on its way.
template <typename Stream>
struct HealthRpc : RpcWith<Stream> {
  using RpcWith<Stream>::RpcWith;

  std::optional<Arrivals::Arrival> arrival;
  std::string service;
};

namespace {

using Request = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;

// The methods' numbers.
constexpr int kCheck = 0;
constexpr int kWatch = 1;
constexpr size_t kLongestHealthRequest = 1024;
constexpr size_t kMostWatchers = 1024;

// Calls `then` once the call has its `service`, or else ends the call.
template <typename Call, typename Then>
void ReadServiceName(Arrivals& arrivals, const std::shared_ptr<Call>& rpc, Then then) {
  rpc->arrival.emplace(arrivals, rpc->context(), Arrivals::Kind::kRequest);
  rpc->stream.Read(&rpc->request, EventLoop::Then([rpc, then](bool has_read) {
    if (!rpc->arrival->End()) return;
    Request request;
    if (!has_read || rpc->request.Length() > kLongestHealthRequest ||
        !grpc::SerializationTraits<Request>::Deserialize(&rpc->request, &request).ok()) {
      return EndAtOnce(rpc->context(), absl::InvalidArgumentError(
                                           "expected a HealthCheckRequest of at most 1 KiB"));
    }
    rpc->service = request.service();
    then();
  }));
}

// The empty name stands for the whole server.
Response::ServingStatus StatusOf(const std::string& service, bool serving) {
  const bool is_ours =
      absl::StartsWith(service, "hashery.") &&
      google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(service) != nullptr;
  if (!service.empty() && !is_ours) return Response::SERVICE_UNKNOWN;
  return serving ? Response::SERVING : Response::NOT_SERVING;
}

}  // namespace

class HealthService::Watcher final
    : public HealthRpc<grpc::ServerAsyncReaderWriter<Response, grpc::ByteBuffer>>,
      public std::enable_shared_from_this<Watcher> {
 public:
  using HealthRpc::HealthRpc;

  // Before the call can start.
  void Await(HealthService& health, void* tag) {
    health_ = &health;
    health.RequestAsyncBidiStreaming(kWatch, &context(), &stream, loop().queue(), loop().queue(),
                                     tag);
  }

  void Start() {
    ReadServiceName(health_->arrivals_, shared_from_this(), [this] {
      const std::lock_guard lock(health_->mutex_);
      if (has_ended()) return;
      if (health_->watchers_.size() == kMostWatchers) {
        return EndAtOnce(context(),
                         absl::ResourceExhaustedError("too many callers watch the health"));
      }
      health_->watchers_.insert(this);
      Update();
    });
  }

  void End() override {
    const std::lock_guard lock(health_->mutex_);
    Rpc::End();
    health_->watchers_.erase(this);
  }

  // Called with the service's mutex held.
  void Update() {
    if (is_sending_ || has_ended()) return;
    const Response::ServingStatus status = StatusOf(service, health_->serving_);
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

HealthService::HealthService(Arrivals& arrivals, std::function<bool()> is_alive)
    : arrivals_(arrivals), is_alive_(std::move(is_alive)) {
  using grpc::internal::RpcMethod;
  using grpc::internal::RpcServiceMethod;
  AddMethod(
      new RpcServiceMethod("/grpc.health.v1.Health/Check", RpcMethod::CLIENT_STREAMING, nullptr));
  AddMethod(
      new RpcServiceMethod("/grpc.health.v1.Health/Watch", RpcMethod::BIDI_STREAMING, nullptr));
  MarkMethodRaw(kCheck);
  MarkMethodRaw(kWatch);
}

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
  using CheckRpc = HealthRpc<grpc::ServerAsyncReader<Response, grpc::ByteBuffer>>;
  const auto request = [this, queue = loop.queue()](CheckRpc& rpc, void* tag) {
    RequestAsyncClientStreaming(kCheck, &rpc.context(), &rpc.stream, queue, queue, tag);
  };
  const auto answer = [this](const std::shared_ptr<CheckRpc>& rpc) {
    Response response;
    std::unique_lock lock(mutex_);
    response.set_status(StatusOf(rpc->service, serving_ && is_alive_()));
    lock.unlock();
    if (response.status() == Response::SERVICE_UNKNOWN) {
      return rpc->stream.FinishWithError({grpc::StatusCode::NOT_FOUND, "there is no such service"},
                                         Keeping(rpc));
    }
    rpc->stream.Finish(response, grpc::Status::OK, Keeping(rpc));
  };
  const auto serve = [this, answer](const std::shared_ptr<CheckRpc>& rpc) {
    ReadServiceName(arrivals_, rpc, [answer, rpc] { answer(rpc); });
  };
  Serve<CheckRpc>(loop, {request, serve});
}

}  // namespace hashery
