// How the library shares a GPU with the program around it.

#include <cuda.h>

#include <chrono>
#include <thread>

#include "tests/library/users_program.h"

namespace hashery::engine {
namespace {

class LibraryStreams : public UsersProgram {
 protected:
  // Holds up a stream, so that work which fails to wait for it runs too soon.
  static void Stall(Stream stream) {
    const auto sleep = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); };
    ASSERT_EQ(cudaLaunchHostFunc(stream, sleep, nullptr), cudaSuccess);
  }

  template <typename T>
  static void QueueCopy(std::span<T> to, std::span<const T> from, Stream stream) {
    ASSERT_EQ(cudaMemcpyAsync(to.data(), from.data(), from.size_bytes(), cudaMemcpyDefault, stream),
              cudaSuccess);
  }

  // A table of the keys 7 and 8, whose kernels are loaded, since loading one may wait for the GPU.
  Table WarmTable() {
    Table table = device().CreateTable({}).value();
    const std::span keys = Upload<int64_t>({7, 8});
    EXPECT_EQ(table.Insert({.keys = keys}, stream()), absl::OkStatus());
    EXPECT_EQ(table.Find({.keys = keys}, stream()), absl::OkStatus());
    EXPECT_EQ(device().Wait(), absl::OkStatus());
    return table;
  }
};

TEST_P(LibraryStreams, ACallReadsWhatTheStreamWritesBeforeIt) {
  const Table table = WarmTable();
  const std::span later = Upload<int64_t>({8, 7});
  for (const Stream on : {stream(), Stream(), cudaStreamPerThread}) {
    const std::span keys = Upload<int64_t>({0, 0});
    const std::span rows = Room<int64_t>(2);
    Stall(on);
    QueueCopy<int64_t>(keys, later, on);
    ASSERT_OK(table.Find({.keys = keys, .rows = rows}, on));
    ASSERT_EQ(cudaStreamSynchronize(on), cudaSuccess);
    EXPECT_THAT(Download(rows), testing::ElementsAre(1, 0)) << "on stream " << on;
  }
}

TEST_P(LibraryStreams, WorkQueuedAfterACallSeesItsResults) {
  const Table table = WarmTable();
  const std::span keys = Upload<int64_t>({8, 7});
  const std::span rows = Upload<int64_t>({-5, -5});
  const std::span seen = Room<int64_t>(2);
  // The device now lags behind the idle stream of the second call.
  Stall(cudaStreamPerThread);
  ASSERT_OK(table.Find({.keys = keys}, cudaStreamPerThread));
  ASSERT_OK(table.Find({.keys = keys, .rows = rows}, stream()));
  QueueCopy<int64_t>(seen, rows, stream());
  EXPECT_THAT(Download(seen), testing::ElementsAre(1, 0));
}

TEST_P(LibraryStreams, DroppedVoxelsLastUntilTheStreamHasReadThem) {
  const std::span seen = Room<int32_t>(3);
  const VoxelizeSettings settings{
      .voxel_size = {1}, .range_min = {0, 0, 0}, .range_max = {9, 9, 9}};
  const VoxelizeArgs first{Upload<float>({1.5, 2.5, 3.5}), 3, settings};
  const VoxelizeArgs second{Upload<float>({4.5, 5.5, 6.5}), 3, settings};
  {
    ASSERT_OK_AND_ASSIGN(const Voxels voxels, device().Voxelize(first, stream()));
    Stall(stream());
    QueueCopy(seen, voxels.voxel_coords, stream());
  }
  ASSERT_OK(device().Voxelize(second, cudaStreamPerThread).status());
  EXPECT_THAT(Download(seen), testing::ElementsAre(1, 2, 3));
}

TEST_P(LibraryStreams, VoxelsDroppedOnAnotherThreadLastUntilTheirOwnThreadsStreamHasReadThem) {
  const std::span seen = Room<int32_t>(3);
  const VoxelizeSettings settings{
      .voxel_size = {1}, .range_min = {0, 0, 0}, .range_max = {9, 9, 9}};
  const VoxelizeArgs first{Upload<float>({1.5, 2.5, 3.5}), 3, settings};
  const VoxelizeArgs second{Upload<float>({4.5, 5.5, 6.5}), 3, settings};
  ASSERT_OK_AND_ASSIGN(Voxels voxels, device().Voxelize(first, cudaStreamPerThread));
  Stall(cudaStreamPerThread);
  QueueCopy(seen, voxels.voxel_coords, cudaStreamPerThread);
  std::thread([&] { voxels.owner.reset(); }).join();
  ASSERT_OK(device().Voxelize(second, stream()).status());
  ASSERT_EQ(cudaStreamSynchronize(cudaStreamPerThread), cudaSuccess);
  EXPECT_THAT(Download(seen), testing::ElementsAre(1, 2, 3));
}

TEST_P(LibraryStreams, HostMemoryAndACapturingStreamAreRefusedAndTheGpuGoesOn) {
  const Table table = WarmTable();
  const std::vector<int64_t> on_host = {8};
  const std::span keys = Upload(on_host);
  const std::span rows = Room<int64_t>(1);
  EXPECT_THAT(table.Find({.keys = on_host}, stream()),
              FailsWith(absl::StatusCode::kInvalidArgument,
                        "keys: got host memory, expected memory of cuda:0"));

  ASSERT_EQ(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_THAT(table.Find({.keys = keys}, stream()),
              FailsWith(absl::StatusCode::kInvalidArgument, "stream: it is capturing"));
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream(), &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphDestroy(graph), cudaSuccess);

  ASSERT_OK(table.Find({.keys = keys, .rows = rows}, stream()));
  EXPECT_THAT(Download(rows), testing::ElementsAre(1));
}

TEST_P(LibraryStreams, ACallLeavesTheThreadsContextAsItWas) {
  constexpr unsigned kCuda12 = 12000;
  void* address = nullptr;
  ASSERT_EQ(
      cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &address, kCuda12, cudaEnableDefault),
      cudaSuccess);
  const auto current = [get = reinterpret_cast<decltype(&cuCtxGetCurrent)>(address)] {
    CUcontext context = nullptr;
    EXPECT_EQ(get(&context), CUDA_SUCCESS);
    return context;
  };
  const std::span keys = Upload<int64_t>({1});
  const auto use_library = [&] {
    ASSERT_OK(Device::Open("cuda:0")->CreateTable({})->Insert({.keys = keys}, stream()));
  };

  CUcontext before = current();
  ASSERT_NE(before, nullptr);
  use_library();
  EXPECT_EQ(current(), before);
  std::thread([&] {
    use_library();
    EXPECT_EQ(current(), nullptr);
  }).join();
}

INSTANTIATE_TEST_SUITE_P(On, LibraryStreams, testing::Values("cuda"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace hashery::engine
