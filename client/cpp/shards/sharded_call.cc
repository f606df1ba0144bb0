#include "client/cpp/shards/sharded_call.h"

#include <algorithm>

#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/shards/agreement.h"
#include "client/cpp/shards/checks.h"
#include "client/cpp/shards/failures.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/arithmetic.h"
#include "proto/attachments.h"
#include "proto/convert.h"
#include "proto/same_host_terms.h"

namespace hashery::internal {
namespace {

using PartBuffer = absl::StatusOr<std::shared_ptr<std::byte>>;

int64_t ElementBytes(const TensorView& tensor) {
  return std::ssize(tensor.data) / std::max<int64_t>(tensor.length(), 1);
}

// The room for `length` of a tensor's elements in a part's buffer.
int64_t RoomFor(const TensorView& tensor, int64_t length) {
  return RoundUp(ElementBytes(tensor) * length, kStagedAlignment);
}

PartBuffer TakePartBuffer(const Connection& connection, int64_t bytes, PartMemory memory) {
  Transport& transport = connection.transport();
  if (memory == PartMemory::kStaging && bytes >= kSmallestAttachment &&
      transport.kind() == TransportKind::kSameHost) {
    PartBuffer staging = transport.Allocate(bytes, nullptr, connection.retrier().timeout());
    if (staging.ok()) return staging;
    // Any other failure is left to the call itself, which has retries.
    if (absl::IsDeadlineExceeded(staging.status())) return connection.NotSent(staging.status());
  }
  return transport.private_memory().TakePrivate(bytes);
}

// A request like the whole one, whose tensors lie in `buffer` and are yet to be filled.
Request ShardRequest(const Request& whole, const Shard& place, int64_t length,
                     const std::shared_ptr<std::byte>& buffer) {
  Request part{.allow_split = whole.allow_split, .operation = whole.operation};
  part.SetShard(place);
  if (part.operation.has_import_rows()) {
    v1::ImportRowsRequest& import = *part.operation.mutable_import_rows();
    import.set_end_row(ShareOf(import.end_row(), place.index, place.count));
  }
  const std::vector<v1::Tensor*> fields = TensorsOf(part.operation);
  const std::byte* start = buffer.get();
  for (size_t i = 0; i < fields.size(); ++i) {
    TensorType type = whole.tensors[i].type;
    type.shape.front() = length;
    ToProto(type, fields[i]);
    const auto bytes = static_cast<size_t>(type.bytes());
    part.tensors.push_back({std::move(type), {start, bytes}, Memory::kHost, buffer});
    start += RoomFor(whole.tensors[i], length);
  }
  part.ExpectReply(*whole.reply_widths);
  return part;
}

}  // namespace

absl::StatusOr<ShardedCall> ShardedCall::Split(std::shared_ptr<const Servers> servers,
                                               std::shared_ptr<const OpenedSession> table,
                                               absl::StatusOr<Request> whole, PartMemory memory) {
  HASHERY_RETURN_IF_ERROR(whole.status());
  for (TensorView& tensor : whole->tensors) {
    if (tensor.memory == Memory::kHost) continue;
    HASHERY_RETURN_IF_ERROR(
        CopyToHost(*whole->gpu, servers->at(0).transport().private_memory(), tensor));
  }
  HASHERY_RETURN_IF_ERROR(CheckForShards(*whole, table->table(), servers->count()));
  ShardedCall call(std::move(servers), std::move(table), *whole);
  HASHERY_RETURN_IF_ERROR(call.MakeParts(*whole, memory));
  for (size_t i = 0; i < call.parts_.size(); ++i) {
    const int shard = call.shards_[i];
    HASHERY_RETURN_IF_ERROR(
        call.servers_->Blame(shard, CheckSize(call.servers_->at(shard), call.parts_[i])));
  }
  return call;
}

ShardedCall::ShardedCall(std::shared_ptr<const Servers> servers,
                         std::shared_ptr<const OpenedSession> table, Request& whole)
    : servers_(std::move(servers)),
      table_(std::move(table)),
      table_id_(table_->table_id()),
      routing_((whole.starts_with_rows() ? Routing::ByRow : Routing::ByKey)(
          whole.tensors.front(), servers_->count(), servers_->workers())),
      effect_(whole.effect()),
      gpu_(whole.gpu) {
  // An import's end_row also reaches shards that get no rows.
  const int64_t end_row = whole.operation.import_rows().end_row();
  for (int shard = 0; shard < servers_->count(); ++shard) {
    if (routing_.LengthOf(shard) > 0 || shard < end_row) shards_.push_back(shard);
  }
  if (shards_.empty()) shards_.push_back(0);
}

absl::Status ShardedCall::MakeParts(const Request& whole, PartMemory memory) {
  std::vector<std::byte*> next(servers_->count());
  for (const int shard : shards_) {
    const int64_t length = routing_.LengthOf(shard);
    int64_t bytes = 0;
    for (const TensorView& tensor : whole.tensors) bytes += RoomFor(tensor, length);
    HASHERY_ASSIGN_OR_RETURN(
        const auto buffer,
        servers_->Blame(shard, TakePartBuffer(servers_->at(shard), bytes, memory)));
    next[shard] = buffer.get();
    parts_.push_back(ShardRequest(whole, {shard, servers_->count()}, length, buffer));
    parts_.back().expectation = table_->expectation(shard);
    parts_.back().expectation.table_id = table_id_;
  }
  for (const TensorView& tensor : whole.tensors) {
    if (whole.starts_with_rows() && &tensor == whole.tensors.data()) {
      routing_.SplitRows(tensor.data.data(), next);
    } else {
      routing_.Split(tensor.data.data(), ElementBytes(tensor), next);
    }
    for (const int shard : shards_) next[shard] += RoomFor(tensor, routing_.LengthOf(shard));
  }
  return absl::OkStatus();
}

absl::StatusOr<Answers> ShardedCall::Run() {
  absl::StatusOr<Answers> answers = FollowRename(Send());
  parts_.clear();
  return answers;
}

bool ShardedCall::WasOvertaken(const Answers& answers) const {
  bool was_aborted = false;
  for (const absl::StatusOr<Answer>& answer : answers) {
    if (answer.ok() && effect_ != Effect::kWrite) continue;
    if (!absl::IsAborted(answer.status()) || ElementsApplied(answer.status()) > 0) return false;
    was_aborted = true;
  }
  return was_aborted && !table_->is_pinned();
}

absl::StatusOr<Answers> ShardedCall::FollowRename(Answers answers) {
  for (int starts = 1; starts < kMostFreshStarts && WasOvertaken(answers); ++starts) {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<Hold> holds,
                             HoldOneTable(*servers_, table_->name()));
    const uint64_t successor = holds.front().session().table.shard.table_id;
    // A write that was aborted for another reason, as for its order in a pipeline, stays so.
    if (successor == table_id_ && effect_ == Effect::kWrite) break;
    table_id_ = successor;
    table_->Follow(successor);
    for (size_t i = 0; i < parts_.size(); ++i) {
      Expectation& expectation = parts_[i].expectation;
      expectation.table_id = successor;
      // With the holds, the next rename cannot overtake a read again.
      if (effect_ != Effect::kWrite) expectation.session_id = holds[shards_[i]].session().id;
    }
    answers = Send();
  }
  return answers;
}

Answers ShardedCall::Send() const {
  return servers_->AtOnce(parts_.size(), [&](int part) {
    Request request = Part(part);
    return Execute(servers_->at(shards_[part]), request);
  });
}

absl::Status ShardedCall::FailureOf(const Answers& answers) const {
  absl::Status failure;
  for (size_t i = 0; i < answers.size(); ++i) {
    KeepGravest(servers_->Blame(shards_[i], answers[i].status()), failure);
  }
  return failure;
}

void ShardedCall::AcceptEveryShardsLoss() const {
  servers_->AskEach([&](int shard) {
    return GetSession(*servers_->at(shard).WithoutRetries(), table_->name(),
                      table_->expectation(shard));
  });
}

absl::Status ShardedCall::Explain(const absl::Status& status, const Answers& answers) const {
  if (status.ok() || effect_ != Effect::kWrite) return status;
  std::vector<PartStatus> parts;
  for (size_t i = 0; i < answers.size(); ++i) parts.push_back({shards_[i], answers[i].status()});
  return WithShardOutcomes(status, parts);
}

}  // namespace hashery::internal
