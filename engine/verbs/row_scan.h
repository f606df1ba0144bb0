#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "engine/verbs/session_job.h"

namespace hashery {

// Reads a session in row order, each page as a job of its own. Between pages it holds only a row
// number, so a slow reader stalls nobody. Rows never move, which is why none is missed.
//
// The reader makes a page's staging with Allocate, lists rows into it with List, and fills in the
// rest with Read.
template <typename Reader>
class RowScan final : public Pages<typename Reader::Page> {
 public:
  using Page = typename Reader::Page;

  // `page_rows` is the request's. A page has `tensors` tensors, of `row_bytes` a row in all.
  static absl::StatusOr<std::unique_ptr<Pages<Page>>> Start(JobContext& context,
                                                            std::shared_ptr<Session> session,
                                                            int64_t page_rows, int64_t row_bytes,
                                                            int64_t tensors, Reader reader) {
    // Half of the 4 MiB that gRPC clients accept unless told otherwise.
    constexpr int64_t kDefaultPageBytes = int64_t{2} << 20;
    if (page_rows < 0)
      return InvalidArgument("page_rows: got ", page_rows, ", expected at least 0");
    // It is only the most, so pages shrink to what a reply may hold.
    page_rows = page_rows > 0 ? std::min(page_rows, kMaxElements) : kDefaultPageBytes / row_bytes;
    const auto check = [&] { return context.CheckReplySize(page_rows * row_bytes, tensors); };
    while (page_rows > 1 && !check().ok()) page_rows /= 2;
    HASHERY_RETURN_IF_ERROR(check());
    return std::make_unique<RowScan>(context, std::move(session), page_rows, row_bytes,
                                     std::move(reader));
  }

  RowScan(JobContext& context, std::shared_ptr<Session> session, int64_t page_rows,
          int64_t row_bytes, Reader reader)
      : context_(context),
        session_(std::move(session)),
        page_rows_(page_rows),
        row_bytes_(row_bytes),
        reader_(std::move(reader)),
        end_(session_->Describe().end_row) {}

  void Next(const Callback<std::optional<Page>>& done, const Caller& caller) override {
    session_->Submit(NewSessionJob(session_, std::nullopt, Session::Access::kRead,
                                   session_->WithReceipt(caller, done),
                                   {std::min(page_rows_, end_) * row_bytes_},
                                   [this](Table& table) { return ReadPage(table); }),
                     caller);
  }

  std::string session_name() const override { return session_->name(); }

 private:
  absl::StatusOr<std::optional<Page>> ReadPage(Table& table) {
    // The rows looked through at a time, so that a sparse table is crossed in long strides.
    constexpr int64_t kShortestStride = int64_t{1} << 14;
    const int64_t most = std::min(page_rows_, end_ - next_);
    HASHERY_ASSIGN_OR_RETURN(const auto staged, reader_.Allocate(most));
    int64_t count = 0;
    for (int64_t stride = std::max(2 * most, kShortestStride); count == 0 && next_ < end_;
         stride *= 2) {
      const int64_t stop = std::min(end_, next_ + stride);
      HASHERY_ASSIGN_OR_RETURN(count, reader_.List(table, next_, stop, most, staged));
      next_ = stop;
    }
    if (count == 0) return std::optional<Page>();
    reader_.Read(table, count, staged);
    staged.Download();
    HASHERY_RETURN_IF_ERROR(context_.device.Wait());
    session_->Count({1, 1, count});
    Page page = staged.View(count);
    if (count == most) next_ = NumberAt<int64_t>(page.rows.data, count - 1) + 1;
    return std::optional(std::move(page));
  }

  JobContext& context_;
  const std::shared_ptr<Session> session_;
  const int64_t page_rows_;
  const int64_t row_bytes_;
  const Reader reader_;
  // Fixed at the start, so that a scan ends however fast keys arrive.
  const int64_t end_;
  int64_t next_ = 0;
};

}  // namespace hashery
