#include <google/protobuf/descriptor.h>

#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "server/grpc/services.h"

namespace hashery {

namespace {

using Request = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;

// The methods' numbers.
constexpr int kCheck = 0;
constexpr int kWatch = 1;
constexpr size_t kLongestHealthRequest = 1024;
constexpr size_t kMostWatchers = 1024;

// Calls `then` with the service that the call asks about, or else ends the call.
template <typename Call, typename Then>
void ReadServiceName(Arrivals& arrivals, const std::shared_ptr<Call>& rpc, Then then) {
  const auto parse = [rpc, then](bool has_read) {
    Request request;
    if (has_read && rpc->request.Length() <= kLongestHealthRequest &&
        grpc::SerializationTraits<Request>::Deserialize(&rpc->request, &request).ok()) {
      return then(request.service());
    }
    EndAtOnce(rpc->context(),
              absl::InvalidArgumentError("expected a HealthCheckRequest of at most 1 KiB"));
  };
  ReceiveRequest(arrivals, rpc, parse, /*on_refusal=*/[] {});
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
    : public OneRequestRpc<grpc::ServerAsyncReaderWriter<Response, grpc::ByteBuffer>>,
      public std::enable_shared_from_this<Watcher> {
 public:
  using OneRequestRpc::OneRequestRpc;

  // Before the call can start.
  void Await(HealthService& health, void* tag) {
    health_ = &health;
    health.RequestCall(kWatch, *this, tag);
  }

  void Start() {
    ReadServiceName(health_->arrivals_, shared_from_this(), [this](const std::string& service) {
      const MutexLock lock(health_->mutex_);
      if (has_ended()) return;
      if (health_->watchers_.size() == kMostWatchers) {
        return EndAtOnce(context(),
                         absl::ResourceExhaustedError("too many callers watch the health"));
      }
      service_ = service;
      health_->watchers_.insert(this);
      Update();
    });
  }

  void End() override {
    const MutexLock lock(health_->mutex_);
    Rpc::End();
    health_->watchers_.erase(this);
  }

  void Update() ABSL_EXCLUSIVE_LOCKS_REQUIRED(&HealthService::mutex_) {
    if (is_sending_ || has_ended()) return;
    const Response::ServingStatus status =
        StatusOf(service_, health_->serving_ && health_->is_ready_());
    if (status != sent_.status()) {
      sent_.set_status(status);
      is_sending_ = true;
      stream.Write(sent_, EventLoop::Then([self = shared_from_this()](bool sent) {
                     const MutexLock lock(self->health_->mutex_);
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
  std::string service_ ABSL_GUARDED_BY(&HealthService::mutex_);
  Response sent_ ABSL_GUARDED_BY(&HealthService::mutex_);
  // It stays set once nothing more can be sent.
  bool is_sending_ ABSL_GUARDED_BY(&HealthService::mutex_) = false;
};

HealthService::HealthService(Arrivals& arrivals, std::function<bool()> is_ready)
    : arrivals_(arrivals), is_ready_(std::move(is_ready)) {
  AddRawMethod("/grpc.health.v1.Health/Check", /*streams_replies=*/false);
  AddRawMethod("/grpc.health.v1.Health/Watch", /*streams_replies=*/true);
}

void HealthService::SetServing() {
  const MutexLock lock(mutex_);
  serving_ = !stopping_;
  for (Watcher* watcher : watchers_) watcher->Update();
}

void HealthService::UpdateWatches() {
  const MutexLock lock(mutex_);
  for (Watcher* watcher : watchers_) watcher->Update();
}

bool HealthService::is_serving() const {
  const MutexLock lock(mutex_);
  return serving_ && is_ready_();
}

void HealthService::Stop() {
  const MutexLock lock(mutex_);
  serving_ = false;
  stopping_ = true;
  for (Watcher* watcher : watchers_) watcher->Update();
}

void HealthService::ServeOn(EventLoop& loop) {
  using CheckRpc = OneRequestRpc<grpc::ServerAsyncReader<Response, grpc::ByteBuffer>>;
  ServeMethod<CheckRpc>(loop, kCheck, [this](const std::shared_ptr<CheckRpc>& rpc) {
    ReadServiceName(arrivals_, rpc, [this, rpc](const std::string& service) {
      Response response;
      response.set_status(StatusOf(service, is_serving()));
      if (response.status() == Response::SERVICE_UNKNOWN) {
        return rpc->stream.FinishWithError(
            {grpc::StatusCode::NOT_FOUND, "there is no such service"}, Keeping(rpc));
      }
      rpc->stream.Finish(response, grpc::Status::OK, Keeping(rpc));
    });
  });
  Serve<Watcher>(
      loop, {[this](Watcher& watcher, void* tag) { watcher.Await(*this, tag); }, &Watcher::Start});
}

}  // namespace hashery
