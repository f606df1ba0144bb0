#pragma once

#include <algorithm>
#include <atomic>
#include <string>
#include <thread>
#include <utility>

#include "tests/client/client_fixture.h"

namespace hashery {

// Renames model after model over one name, for as long as it lives.
class Publisher {
 public:
  static constexpr int64_t kKeys = 30;

  // A table whose keys from 0 on have `number` in every element of the column "v".
  static TableHandle MakeModel(const Client& client, const std::string& name, int number,
                               int64_t width = 1) {
    const TableSpec spec{.columns = {{"v", {DType::kInt32, {width}}}},
                         .durability = Durability::kNone};
    TableHandle model = client.CreateTable(name, spec).value();
    const std::vector<int32_t> values(kKeys * width, number);
    EXPECT_EQ(
        model.Insert(Counting(kKeys), {{"v", TensorView::Of(values, {kKeys, width})}}).status(),
        absl::OkStatus());
    return model;
  }
  static bool IsOneModel(const ReplyColumns& reply) {
    const auto values = reply.column("v")->values<int32_t>();
    return values[0] > 0 && std::ranges::count(values, values[0]) == std::ssize(values);
  }

  Publisher(Client client, std::string name, int64_t width = 1)
      : client_(std::move(client)), name_(std::move(name)), width_(width) {
    Publish();
    thread_ = std::thread([this] {
      while (!is_over_) Publish();
    });
  }
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher() {
    is_over_ = true;
    thread_.join();
  }

  int published() const { return published_; }

 private:
  void Publish() {
    const TableHandle next = MakeModel(client_, name_ + "-next", published_ + 1, width_);
    EXPECT_EQ(next.Rename(name_, {.replace = true}), absl::OkStatus());
    ++published_;
  }

  const Client client_;
  const std::string name_;
  const int64_t width_;
  std::atomic<int> published_ = 0;
  std::atomic<bool> is_over_ = false;
  std::thread thread_;
};

}  // namespace hashery
