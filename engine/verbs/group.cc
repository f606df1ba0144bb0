#include "engine/verbs/group.h"

#include <algorithm>
#include <map>
#include <typeinfo>

namespace hashery::verbs {
namespace {

VerbJob& MemberIn(const std::unique_ptr<Job>& job) { return static_cast<VerbJob&>(*job); }

bool Writes(const VerbJob& member) { return member.traits().changes != Changes::kNothing; }

}  // namespace

GroupJob::GroupJob(std::vector<std::unique_ptr<Job>> members, SharedRange reply_buffer)
    : members_(std::move(members)), reply_buffer_(std::move(reply_buffer)) {
  for (const auto& member : members_) {
    cost_.bytes += member->cost().bytes;
    cost_.is_open_ended = cost_.is_open_ended || member->cost().is_open_ended;
    const DeviceUse own = member->device_use();
    use_ = {use_.writes || own.writes, use_.only_queues && own.only_queues,
            use_.waits || own.waits};
  }
}

bool GroupJob::is_lone_read() const {
  return members_.size() == 1 && !Writes(MemberIn(members_.front()));
}

bool GroupJob::CanJoin(const Job& first) const {
  const auto* other = dynamic_cast<const GroupJob*>(&first);
  if (other == nullptr || !is_lone_read() || !other->is_lone_read()) return false;
  const Job& own = *members_.front();
  const Job& others = *other->members_.front();
  return typeid(own) == typeid(others);
}

absl::Status GroupJob::Run(std::span<const std::unique_ptr<Job>> jobs) {
  std::vector<std::unique_ptr<Job>*> all;
  for (const auto& job : jobs) {
    auto& group = static_cast<GroupJob&>(*job);
    group.ShareOutReplyBuffer();
    for (std::unique_ptr<Job>& member : group.members_) all.push_back(&member);
  }
  absl::Status status;
  for (Members left = all; !left.empty() && status.ok();) {
    const size_t count = CountOneWave(left);
    status = RunWave(left.first(count));
    left = left.subspan(count);
  }
  for (const std::unique_ptr<Job>* member : all) {
    if (*member == nullptr) continue;
    MemberIn(*member).DropBatch();
    if (jobs.size() == 1) MemberIn(*member).RefuseWhenVisible(status);
  }
  return jobs.size() == 1 ? absl::OkStatus() : status;
}

void GroupJob::Refuse(const absl::Status& reason) {
  for (const auto& member : members_) member->Refuse(reason);
}

// The results are made in the caller's buffer all together or not at all.
void GroupJob::ShareOutReplyBuffer() {
  int64_t bytes = 0;
  for (const auto& member : members_) {
    MemberIn(member).reply_buffer_ = {};
    bytes += MemberIn(member).OutputBytes();
  }
  const auto may_write = [&](const std::unique_ptr<Job>& job) {
    const VerbJob& member = MemberIn(job);
    // Under another definition, its result may have another size.
    return member.definition_ == member.session_->live_definition() &&
           member.MayWriteTo(reply_buffer_, bytes);
  };
  const bool saves_a_copy = reply_buffer_.memory == Memory::kGpu || bytes >= kLargeTensorBytes;
  if (!saves_a_copy || !std::ranges::all_of(members_, may_write)) return;
  std::span<std::byte> left = reply_buffer_.bytes;
  for (const auto& member : members_) {
    const int64_t own = MemberIn(member).OutputBytes();
    MemberIn(member).reply_buffer_ = {left.first(own), reply_buffer_.memory, reply_buffer_.owner};
    left = left.subspan(own);
  }
}

// A wave is the members that share launches. It ends where one would meet another's write.
size_t GroupJob::CountOneWave(Members members) {
  std::map<const Session*, bool> is_written;
  for (size_t count = 0; count < members.size(); ++count) {
    const VerbJob& member = MemberIn(*members[count]);
    const auto [seen, is_first] = is_written.try_emplace(member.session_.get(), Writes(member));
    if (!is_first && (seen->second || Writes(member))) return count;
  }
  return members.size();
}

absl::Status GroupJob::RunWave(Members members) {
  Device& device = MemberIn(*members.front()).context_.device;
  std::vector<std::unique_ptr<Job>*> begun;
  std::vector<Batch*> batches;
  absl::Status status;
  for (std::unique_ptr<Job>* place : members) {
    VerbJob& member = MemberIn(*place);
    const absl::StatusOr<bool> is_new = member.Begin({place, 1});
    status = is_new.status();
    if (!status.ok()) break;
    if (*is_new) {
      begun.push_back(place);
      batches.push_back(member.batch_.get());
    } else {
      place->reset();
    }
  }
  if (status.ok() && !begun.empty()) status = MemberIn(*begun.front()).Apply(batches);
  for (const Batch* batch : batches) {
    if (status.ok()) batch->outputs->Download();
  }
  const bool outlasts_turn = status.ok() && std::ranges::all_of(batches, [](const Batch* batch) {
                               return batch->failure.ok() && batch->MayOutlastTurn();
                             });
  // Steps may be using the batches' memory even after a failure.
  status.Update(outlasts_turn ? device.Fault() : device.Wait());
  HASHERY_RETURN_IF_ERROR(status);

  const Session* counted = nullptr;
  for (std::unique_ptr<Job>* place : begun) {
    VerbJob& member = MemberIn(*place);
    const Session* const session = member.session_.get();
    const int64_t launches = std::exchange(counted, session) == session ? 0 : 1;
    const absl::Status own = member.Conclude({place, 1}, member.batch_->failure, launches);
    if (!own.ok()) member.RefuseWhenVisible(own);
    place->reset();
  }
  return absl::OkStatus();
}

}  // namespace hashery::verbs
