#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/replicas/group.h"
#include "client/cpp/retry/retrier.h"
#include "client/cpp/transport/transport.h"
#include "engine/core/status.h"

namespace hashery::internal {

// The most requests that one call of RunInOrder should take: as many as a server reads ahead.
inline constexpr int64_t kMostInOrder = 256;

// Calls to one server, or to a primary and its followers, with request ids and retries.
// Thread-safe.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // Succeeds once the server has answered. The arguments have been checked.
  static absl::StatusOr<std::shared_ptr<const Connection>> Open(
      const std::string& address, const std::vector<std::string>& replicas,
      const ConnectOptions& options, const Credentials& credentials);
  // One that first reaches for its server when it has a call.
  static std::shared_ptr<const Connection> Untried(const std::string& address,
                                                   const std::vector<std::string>& replicas,
                                                   const ConnectOptions& options,
                                                   const Credentials& credentials);
  // These share all else with this one.
  std::shared_ptr<const Connection> WithTimeout(Timeout timeout) const;
  std::shared_ptr<const Connection> WithoutRetries() const;
  bool IsCopyOf(const Connection& other) const { return shared_ == other.shared_; }

  const std::string& address() const { return shared_->address; }
  const ConnectOptions& options() const { return options_; }
  // Null without replicas.
  Group* group() const { return shared_->group.get(); }
  // With replicas, that of the server which reads go to now.
  Transport& transport() const {
    if (group() == nullptr) return shared_->transport;
    return group()->roster().at(group()->roster().Preferred());
  }
  const Retrier& retrier() const { return retrier_; }

  // Sends the request, and sends it again as far as its declared effect allows.
  absl::StatusOr<Answer> Run(Request& request) const;
  // The same for several, without waiting for each. With `is_chain`, none runs after a failure.
  void RunInOrder(std::span<Request> requests, bool is_chain,
                  absl::FunctionRef<void(absl::StatusOr<Answer>)> take) const;
  // Also brings the transport's size limit up to date.
  absl::StatusOr<v1::ServerInfo> GetServerInfo() const;

  // For a write that only gRPC carries: one attempt, at the primary.
  absl::Status OnPrimary(absl::FunctionRef<absl::Status(GrpcChannels&)> attempt) const;
  // One attempt to learn that a write would be taken.
  absl::Status ProbePrimary(Timeout timeout) const;

  // The error for a call that was given up before it was sent, for this reason.
  absl::Status NotSent(const absl::Status& cause) const;

 private:
  struct Shared {
    Shared(absl::string_view server, const std::vector<std::string>& replicas,
           const ConnectOptions& options, const Credentials& credentials);
    // Lets the server drop the results that it keeps for repeats of this client's writes.
    ~Shared();

    const std::string address;
    Transport transport;
    const std::unique_ptr<Group> group;
    RequestIds ids;
  };

  Connection(std::shared_ptr<Shared> shared, const ConnectOptions& options);

  const std::shared_ptr<Shared> shared_;
  const ConnectOptions options_;
  const Retrier retrier_;
};

// The replies to a request, which is sent again until the first of them has come. It keeps the
// connection open, and destroying it cancels the rest.
template <typename Message>
class ReplyStream {
 public:
  using Start =
      std::function<absl::StatusOr<std::unique_ptr<Download<Message>>>(Transport&, Timeout)>;

  // `name` is that of the session.
  ReplyStream(std::shared_ptr<const Connection> connection, std::string name, Start start)
      : connection_(std::move(connection)),
        name_(std::move(name)),
        start_(std::move(start)),
        replies_(nullptr) {
    started_ = Restart(connection_->retrier().timeout());
  }

  // Returns false at the end. After that or an error, it gives the same again.
  absl::StatusOr<bool> Next(Message& message) {
    if (replies_.is_inherited()) {
      return absl::FailedPreconditionError("a scan cannot go on in a forked child");
    }
    if (!more_.ok() || !*more_) return more_;
    const Retrier& retrier = connection_->retrier();
    const auto attempt = [&](Timeout timeout) {
      if (!more_.ok()) started_ = Restart(timeout);
      more_ = started_.ok() ? Read(message, timeout) : started_;
      return more_.status();
    };
    const absl::Status status =
        has_begun_ ? retrier.Explain(Effect::kRepeatable, attempt(retrier.timeout()))
                   : retrier.Run(Effect::kRepeatable, attempt);
    has_begun_ = true;
    if (!status.ok()) more_ = status;
    return more_;
  }

 private:
  absl::Status Restart(Timeout timeout) {
    replies_.reset(nullptr);
    const auto start = [&](Transport& transport) -> absl::Status {
      HASHERY_ASSIGN_OR_RETURN(auto replies, start_(transport, timeout));
      replies_.reset(std::move(replies));
      return absl::OkStatus();
    };
    if (connection_->group() == nullptr) return start(connection_->transport());
    HASHERY_ASSIGN_OR_RETURN(member_, connection_->group()->StartReading(name_, timeout, start));
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Read(Message& message, Timeout timeout) {
    if (connection_->group() == nullptr) return replies_->Next(message, timeout);
    absl::StatusOr<bool> more;
    const auto until = has_begun_ ? Roster::Until::kGone : Roster::Until::kAnotherAnswers;
    HASHERY_RETURN_IF_ERROR(connection_->group()->roster().Attend(member_, until, [&] {
      more = replies_->Next(message, timeout);
      return more.status();
    }));
    return more;
  }

  const std::shared_ptr<const Connection> connection_;
  const std::string name_;
  const Start start_;
  NotInherited<Download<Message>> replies_;
  int member_ = 0;  // With replicas, the one that has the stream.
  absl::Status started_;
  bool has_begun_ = false;
  absl::StatusOr<bool> more_ = true;
};

}  // namespace hashery::internal
