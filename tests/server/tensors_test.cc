#include "server/tensors.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "engine/device/cpu/cpu_device.h"
#include "engine/transfer/outputs.h"
#include "tests/engine/support/fake_file_system.h"

namespace hashery {
namespace {

constexpr int64_t kBatchElements = 1 << 20;

// Whether a reply of `count` elements from the middle of a batch keeps the batch's memory.
bool KeepsItsBatch(int64_t count) {
  CpuDevice device({});
  FakeFileSystem disk;
  const std::unique_ptr<DataDirectory> directory = DataDirectory::Open("/data", disk).value();
  JobContext context(device, *directory, {});
  const int64_t first = (kBatchElements - count) / 2;
  v1::Tensor message;
  ReplyTensors tensors;
  {
    const Outputs batch = Outputs::Create(context, {kBatchElements * 8}).value();
    std::iota(batch.on_device<int64_t>(0), batch.on_device<int64_t>(0) + kBatchElements, 0);
    tensors.push_back({&message, batch.View(0, {DType::kInt64}, first, count)});
  }
  const std::weak_ptr<const void> memory = tensors.front().values.owner;
  const Attachments attachments = AttachTensors(device, std::move(tensors)).value();
  std::vector<int64_t> expected(count);
  std::iota(expected.begin(), expected.end(), first);
  EXPECT_TRUE(std::ranges::equal(attachments.at(0).bytes, std::as_bytes(std::span(expected))));
  return !memory.expired();
}

TEST(AttachTensors, ASmallPartOfAMergedBatchLetsGoOfIt) {
  EXPECT_FALSE(KeepsItsBatch(kBatchElements / 100));
}

TEST(AttachTensors, MostOfABatchIsNotCopied) { EXPECT_TRUE(KeepsItsBatch(kBatchElements - 100)); }

}  // namespace
}  // namespace hashery
