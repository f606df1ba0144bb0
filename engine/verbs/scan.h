#pragma once

// A scan reads a session in row order, and each page is a request of its own. Between pages the
// scan holds only a row number, so a slow reader stalls nobody. Rows never move, so none is missed.

#include <algorithm>
#include <memory>

#include "engine/verbs/runner.h"

namespace hashery::verbs {

// Where a scan is. The verb of a page has a pointer to it, and its first output is the rows.
struct Cursor {
  // Completes a plan whose outputs are set.
  void PlanPage(Plan& plan) const {
    plan.elements = std::min(page_rows, end - next);
    plan.outputs_read_by_host = plan.outputs.size();
  }

  // list(first, end, most) writes up to `most` row numbers to the first output, and returns how
  // many. read(count) then fills in the other outputs.
  absl::Status ReadPage(Batch& batch,
                        absl::FunctionRef<absl::StatusOr<int64_t>(int64_t, int64_t, int64_t)> list,
                        absl::FunctionRef<void(int64_t)> read) {
    // The rows looked through at a time, so that a sparse table is crossed in long strides.
    constexpr int64_t kShortestStride = int64_t{1} << 14;
    int64_t& count = batch.ends.back();
    const int64_t most = std::exchange(count, 0);
    for (int64_t stride = std::max(2 * most, kShortestStride); count == 0 && next < end;
         stride *= 2) {
      const int64_t stop = std::min(end, next + stride);
      HASHERY_ASSIGN_OR_RETURN(count, list(next, stop, most));
      next = stop;
    }
    if (count == 0) return absl::OkStatus();
    read(count);
    HASHERY_RETURN_IF_ERROR(batch.Finish());
    if (count == most) next = NumberAt<int64_t>(batch.Slice(0)[0].data, count - 1) + 1;
    return absl::OkStatus();
  }

  int64_t page_rows = 0;
  int64_t next = 0;
  // Fixed at the start, so that a scan ends however fast keys arrive.
  int64_t end = 0;
};

// A scan in progress, which must not outlive its runtime.
template <typename Verb>
class Pages {
 public:
  static absl::StatusOr<std::unique_ptr<Pages>> Start(JobContext& context,
                                                      std::shared_ptr<Session> session, Verb verb,
                                                      int64_t page_rows) {
    if (page_rows < 0) {
      return InvalidArgument("page_rows: got ", page_rows, ", expected at least 0");
    }
    std::unique_ptr<Pages> pages(new Pages(context, session, std::move(verb)));
    const std::shared_ptr<const SessionSpec> definition = session->definition();
    Plan plan;
    HASHERY_RETURN_IF_ERROR(
        pages->verb_.Validate({context.device, definition->table, definition->grid}, plan));

    // Half of the 4 MiB that gRPC clients accept unless told otherwise.
    constexpr int64_t kDefaultPageBytes = int64_t{2} << 20;
    const int64_t row_bytes = BytesPerElement(plan.outputs);
    page_rows = page_rows > 0 ? std::min(page_rows, kMaxElements) : kDefaultPageBytes / row_bytes;
    // The request gives only the most, so pages shrink to what a reply may hold.
    const auto check = [&] {
      return context.CheckReplySize(page_rows * row_bytes, std::ssize(plan.outputs));
    };
    while (page_rows > 1 && !check().ok()) page_rows /= 2;
    HASHERY_RETURN_IF_ERROR(check());
    pages->cursor_ = {.page_rows = page_rows, .end = session->Describe().end_row};
    return pages;
  }

  // Gives the next page, which is empty at the end. Until `done` is called, do not ask again or
  // destroy this object.
  void Next(const Callback<typename Verb::Result>& done, const Caller& caller) {
    auto job = std::make_unique<JobOf<Verb>>(context_, verb_, done);
    ReplySize reply;
    const absl::Status status = job->Prepare(session_, {.caller = caller}, reply, SharedRange());
    status.ok() ? session_->Submit(std::move(job), caller) : done(status);
  }

  // The present name, since a scan stays with its session through a rename.
  std::string session_name() const { return session_->name(); }

 private:
  Pages(JobContext& context, std::shared_ptr<Session> session, Verb verb)
      : context_(context), session_(std::move(session)), verb_(std::move(verb)) {
    verb_.cursor = &cursor_;
  }

  JobContext& context_;
  const std::shared_ptr<Session> session_;
  Verb verb_;
  Cursor cursor_;
};

}  // namespace hashery::verbs
