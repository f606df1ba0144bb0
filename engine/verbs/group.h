#pragma once

// Runs the requests of one call, to one table or to several, in shared launches. It is for a verb
// that has this in place of Bounds and Apply:
//
//   static absl::Status ApplyTogether(std::span<BatchOf<Verb>* const> batches);
//
// Each batch is one request, and a table that one of them writes is in no other. An error refuses
// them all, so ApplyTogether returns one only if it has changed no rows.

#include <memory>
#include <vector>

#include "engine/verbs/runner.h"

namespace hashery::verbs {

class GroupJob final : public Job {
 public:
  // The members are VerbJobs of one verb, prepared without a reply buffer.
  GroupJob(std::vector<std::unique_ptr<Job>> members, SharedRange reply_buffer);

  JobCost cost() const override { return cost_; }
  DeviceUse device_use() const override { return use_; }
  // Lone reads of one table merge.
  bool CanJoin(const Job& first) const override;
  absl::Status Run(std::span<const std::unique_ptr<Job>> jobs) override;
  void Refuse(const absl::Status& reason) override;

 private:
  using Members = std::span<std::unique_ptr<Job>* const>;

  bool is_lone_read() const;
  void ShareOutReplyBuffer();
  static size_t CountOneWave(Members members);
  // Resets the place of each member that it answers.
  static absl::Status RunWave(Members members);

  std::vector<std::unique_ptr<Job>> members_;
  SharedRange reply_buffer_;
  JobCost cost_;
  DeviceUse use_{.writes = false, .only_queues = true, .waits = false};
};

}  // namespace hashery::verbs
