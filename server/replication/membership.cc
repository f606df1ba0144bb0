#include "server/replication/membership.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/names.h"
#include "engine/session/catalog.h"
#include "google/protobuf/text_format.h"

namespace hashery::replication {
namespace {

constexpr const char* kStandingFile = "GROUP";
constexpr int64_t kLongestStanding = int64_t{1} << 20;
constexpr int kMostPeers = 16;

absl::StatusOr<v1::Standing> ReadStanding(File& file) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, file.Size());
  std::string text(std::min(size, kLongestStanding), '\0');
  HASHERY_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(text))));
  v1::Standing standing;
  if (!google::protobuf::TextFormat::ParseFromString(text, &standing) || standing.term() < 1 ||
      standing.group_id() == 0) {
    return Damaged(file.path(), 0, "expected the server's group and term");
  }
  return standing;
}

// The server follows in the other's term from here on.
void AdoptTerm(const v1::Standing& other, v1::Standing& own) {
  own.set_is_standby(false);
  own.set_is_primary(false);
  own.set_group_id(other.group_id());
  own.set_term(other.term());
  own.set_appointment(other.appointment());
  *own.mutable_primary() = other.primary();
  *own.mutable_standby() = other.standby();
  RememberPeer(other.self().address(), own);
}

}  // namespace

void RememberPeer(const std::string& address, v1::Standing& standing) {
  auto& peers = *standing.mutable_peers();
  if (address.empty() || std::find(peers.begin(), peers.end(), address) != peers.end()) return;
  if (peers.size() == kMostPeers) peers.erase(peers.begin());
  standing.add_peers(address);
}

void Locate(const std::string& address, v1::Standing& sender) {
  sender.mutable_self()->set_address(address);
  for (v1::Standing::Member* member : {sender.mutable_primary(), sender.mutable_standby()}) {
    if (member->id() == sender.self().id()) member->set_address(address);
  }
}

Membership::Membership(Runtime& runtime, Observer observer)
    : runtime_(runtime), observer_(std::move(observer)) {
  const uint64_t id = runtime.directory().id();
  stored_.mutable_self()->set_id(id);
  stored_.mutable_primary()->set_id(id);
  stored_.set_group_id(id);
  stored_.set_term(1);
  stored_.set_whole_term(1);
  stored_.set_is_primary(true);
  shown_ = stored_;
}

absl::Status Membership::Load(const std::string& own_address, bool follows) {
  const MutexLock changing(changing_);
  const DataDirectory& directory = runtime_.directory();
  const absl::StatusOr<std::unique_ptr<File>> file = directory.OpenFile(kStandingFile);
  if (file.ok()) {
    HASHERY_ASSIGN_OR_RETURN(stored_, ReadStanding(**file));
  } else if (!absl::IsNotFound(file.status())) {
    return file.status();
  } else if (follows && directory.sessions().empty()) {
    stored_.Clear();
  }
  stored_.mutable_self()->set_id(directory.id());
  stored_.mutable_self()->set_address(own_address);
  if (follows && stored_.term() <= 1) stored_.set_is_primary(false);
  Publish();
  return absl::OkStatus();
}

v1::Standing Membership::standing() const {
  const MutexLock lock(mutex_);
  return shown_;
}

absl::Status Membership::Store(const v1::Standing& standing) const {
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(standing, &text)) {
    return absl::InternalError("cannot write the standing as text");
  }
  return runtime_.directory().WriteFile(
      kStandingFile, [&](const DataDirectory::Output& output) { return output(BytesIn(text)); });
}

void Membership::Publish() {
  is_stopping_ = is_stopping_ && stored_.is_primary();
  v1::Standing shown = stored_;
  if (standby_is_leaving_) shown.clear_standby();
  const bool knows_primary = stored_.primary().id() != stored_.self().id();
  JobContext& context = runtime_.context();
  context.role.Set(
      {.group_id = stored_.group_id(),
       .term = stored_.term(),
       .is_follower = !stored_.is_primary(),
       .is_alone = stored_.is_primary() && stored_.term() == 1 && stored_.appointment() == 0,
       .is_stopping = is_stopping_,
       .has_been_whole = stored_.whole_term() > 0,
       .primary = knows_primary ? stored_.primary().address() : ""});
  if (!stored_.is_primary()) {
    context.standby.Close(absl::UnavailableError("this server has been replaced as the primary"));
  }
  {
    const MutexLock lock(mutex_);
    shown_ = shown;
  }
  ++revision_;
  observer_(shown);
}

absl::Status Membership::Update(absl::FunctionRef<absl::Status(v1::Standing&)> change) {
  const MutexLock changing(changing_);
  v1::Standing next = stored_;
  HASHERY_RETURN_IF_ERROR(change(next));
  if (next.SerializeAsString() == stored_.SerializeAsString()) return absl::OkStatus();
  // A server with no group has promised nothing.
  absl::Status status = next.term() > 0 ? Store(next) : absl::OkStatus();
  if (status.ok()) {
    stored_ = std::move(next);
  } else if (!next.is_primary()) {
    // One that has been replaced stops taking writes, even with a full disk.
    stored_.set_is_primary(false);
  }
  Publish();
  return status;
}

absl::Status Membership::WhileUnchanged(absl::FunctionRef<absl::Status(const v1::Standing&)> work) {
  const MutexLock changing(changing_);
  return work(standing());
}

void Membership::Learn(const v1::Standing& other) {
  bool was_primary = false;
  const absl::Status stored = Update([&](v1::Standing& own) {
    if (other.group_id() != own.group_id() || other.self().id() == own.self().id()) {
      return absl::OkStatus();
    }
    if (other.term() > own.term()) {
      was_primary = own.is_primary();
      AdoptTerm(other, own);
    } else if (other.term() == own.term() && other.primary().id() == own.primary().id() &&
               !own.is_primary() && other.appointment() > own.appointment()) {
      own.set_appointment(other.appointment());
      *own.mutable_standby() = other.standby();
      own.set_is_standby(own.is_standby() && other.standby().id() == own.self().id());
    }
    return absl::OkStatus();
  });
  if (!was_primary) return;
  runtime_.options().log(
      {LogEvent::Level::kWarning, "replaced",
       absl::StrCat("this server takes no more writes: ", Quoted(other.primary().address()),
                    " is the primary of term ", other.term(), stored.ok() ? "" : "; ",
                    stored.message())});
}

void Membership::JoinIfEmpty(const v1::Standing& other) {
  Update([&](v1::Standing& own) {
    if (other.term() < 1 || other.group_id() == own.group_id() ||
        runtime_.catalog().HasSessions()) {
      return absl::OkStatus();
    }
    // Two servers that have each been alone so far must not join each other.
    const auto is_alone = [](const v1::Standing& server) {
      return server.is_primary() && server.term() == 1 && server.appointment() == 0;
    };
    if (own.is_primary() ? is_alone(own) && !is_alone(other)
                         : own.term() == 0 || other.is_primary()) {
      own.set_whole_term(0);
      own.clear_peers();
      AdoptTerm(other, own);
    }
    return absl::OkStatus();
  }).IgnoreError();
}

void Membership::SetStandbyIsLeaving(bool is_leaving) {
  const MutexLock changing(changing_);
  standby_is_leaving_ = is_leaving;
  Publish();
}

void Membership::SetStopping(bool is_stopping) {
  const MutexLock changing(changing_);
  is_stopping_ = is_stopping;
  Publish();
}

}  // namespace hashery::replication
