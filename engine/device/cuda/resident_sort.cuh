#pragma once

// A radix sort in one cooperative launch, for inputs short enough that the GPU's registers hold
// them, such as a lidar scan or a batch of them. CUB's sort is built for throughput, and spends a
// dozen launches and memsets on such an input.
//
// Each pass ranks a block's pairs by one digit and publishes the block's digit counts. While it
// waits for those of the other blocks, it orders its pairs in shared memory. It then moves them to
// where all the counts say that they belong.

#include <cooperative_groups.h>

#include <algorithm>
#include <cub/block/block_scan.cuh>
#include <type_traits>
#include <utility>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cuda/launch.h"
#include "engine/device/cuda/overlap.cuh"

namespace hashery::gpu::resident_sort {

inline constexpr int kThreads = 512;
inline constexpr int kWarps = kThreads / 32;
inline constexpr int kMostBlocks = 144;

// For each block's counts.
inline int64_t ScratchBytes(int64_t count) {
  return std::min<int64_t>(CeilDiv(count, kThreads), kMostBlocks) * kThreads * sizeof(uint16_t);
}

// Eight digits' counts, which add as four words for as long as none passes 16 bits.
union PackedCounts {
  static constexpr int kDigits = 8;

  uint4 words;
  uint16_t counts[kDigits];

  __device__ void Add(const uint4& more) {
    words = {words.x + more.x, words.y + more.y, words.z + more.z, words.w + more.w};
  }
};

// One block's work. A thread holds from kFewestRounds to kRounds pairs.
template <typename Key, int kFewestRounds, int kRounds, int kDigitBits>
struct Block {
  static constexpr int kBits = kDigitBits;
  static constexpr int kDigits = 1 << kDigitBits;
  static constexpr int kPairs = kThreads * kRounds;
  // The threads that sum the blocks' counts form teams, which take the blocks in turn.
  static constexpr int kTeamSize = kDigits / PackedCounts::kDigits;
  static constexpr int kTeams = kThreads / kTeamSize;
  // A team keeps this many sums, so that none overflows.
  static constexpr int kSums = kMostBlocks / kTeams * kPairs / (UINT16_MAX + 1) + 1;
  static constexpr int kReads = 9;
  using DigitScan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  union {
    uint16_t warp_counts[kWarps][kDigits];
    struct {
      PackedCounts earlier[kSums * kTeams][kTeamSize];
      PackedCounts all[kSums * kTeams][kTeamSize];
    } sums;
  };
  Key keys[kPairs];
  uint32_t values[kPairs];
  uint32_t moves[kDigits];  // From a pair's place in the block to its place in the whole.
  typename DigitScan::TempStorage scan;

  HASHERY_HOST_DEVICE static int Rounds(int needed) {
    return kFewestRounds == kRounds || needed < kFewestRounds ? kFewestRounds : needed;
  }

  // The threads of the warp that have the same digit.
  __device__ static uint32_t PeersOf(uint32_t digit) {
    uint32_t peers = ~0U;
#pragma unroll
    for (int bit = 0; bit < kDigitBits; ++bit) {
      // The compiler's own code for this takes twice as many instructions.
      asm volatile(
          "{ .reg .pred set; .reg .b32 same; and.b32 same, %1, %2; setp.ne.u32 set, same, 0;"
          "vote.sync.ballot.b32 same, set, 0xffffffff; @!set not.b32 same, same;"
          "and.b32 %0, %0, same; }"
          : "+r"(peers)
          : "r"(digit), "r"(1 << bit));
    }
    return peers;
  }

  // Returns how many of the warp's earlier pairs have this digit, and counts the round.
  __device__ uint32_t RankInWarp(uint32_t digit) {
    uint16_t& count = warp_counts[threadIdx.x / 32][digit];
    const uint32_t peers = PeersOf(digit);
    const uint32_t rank = count + __popc(peers & ((1U << threadIdx.x % 32) - 1));
    __syncwarp();
    if (peers >> threadIdx.x % 32 == 1) count = rank + 1;
    __syncwarp();
    return rank;
  }

  // Where this block's first pair with the digit threadIdx.x goes.
  __device__ uint32_t StartOfDigit(const uint16_t* block_counts) {
    const unsigned team = threadIdx.x / kTeamSize;
    const unsigned member = threadIdx.x % kTeamSize;
    PackedCounts earlier[kSums] = {};
    PackedCounts all[kSums] = {};
    // A fixed number of reads at a time, since only those of an unrolled loop are in flight
    // together.
    for (unsigned first = team; first < gridDim.x; first += kReads * kTeams) {
      uint4 read[kReads];
#pragma unroll
      for (int k = 0; k < kReads; ++k) {
        const unsigned block = first + k * kTeams;
        const auto* counts = reinterpret_cast<const uint4*>(block_counts + block * kDigits);
        read[k] = block < gridDim.x ? __ldcg(counts + member) : uint4{};
      }
#pragma unroll
      for (int k = 0; k < kReads; ++k) {
        all[k % kSums].Add(read[k]);
        if (first + k * kTeams < blockIdx.x) earlier[k % kSums].Add(read[k]);
      }
    }
#pragma unroll
    for (int k = 0; k < kSums; ++k) {
      sums.earlier[k * kTeams + team][member].words = earlier[k].words;
      sums.all[k * kTeams + team][member].words = all[k].words;
    }
    __syncthreads();

    uint32_t in_earlier_blocks = 0;
    uint32_t in_all_blocks = 0;
    if (threadIdx.x < kDigits) {
      const unsigned pack = threadIdx.x / PackedCounts::kDigits;
      const unsigned place = threadIdx.x % PackedCounts::kDigits;
#pragma unroll
      for (int each = 0; each < kSums * kTeams; ++each) {
        in_earlier_blocks += sums.earlier[each][pack].counts[place];
        in_all_blocks += sums.all[each][pack].counts[place];
      }
    }
    uint32_t with_lower_digits = 0;
    DigitScan(scan).ExclusiveSum(in_all_blocks, with_lower_digits);
    return with_lower_digits + in_earlier_blocks;
  }

  // `first` is the thread's first pair, and its others follow at steps of a warp.
  __device__ void SortByDigit(const SortJob<Key>& job, int first, int rounds, int shift, int bits) {
    const auto grid = cooperative_groups::this_grid();
    auto* block_counts = reinterpret_cast<uint16_t*>(job.scratch);
    const bool has_values = job.values != nullptr;
    const int count = static_cast<int>(job.count);
    const auto digit_of = [&](Key key) {
      return static_cast<uint32_t>(key >> shift) & ((1U << bits) - 1);
    };

    // Keys of all ones fill the last block. They stay last, and so are never written.
    Key own_keys[kRounds];
    uint32_t own_values[kRounds];
#pragma unroll
    for (int k = 0; k < kRounds; ++k) {
      const bool is_present = k < rounds && first + 32 * k < count;
      own_keys[k] = is_present ? job.keys[first + 32 * k] : ~Key{0};
      own_values[k] = is_present && has_values ? job.values[first + 32 * k] : 0;
    }
    for (int k = threadIdx.x % 32; k < kTeamSize; k += 32) {
      reinterpret_cast<uint4*>(warp_counts[threadIdx.x / 32])[k] = {};
    }
    __syncwarp();
    uint32_t ranks[kRounds];
#pragma unroll
    for (int k = 0; k < kRounds; ++k) {
      if (k < rounds) ranks[k] = RankInWarp(digit_of(own_keys[k]));
    }
    __syncthreads();

    const bool has_digit = threadIdx.x < kDigits;
    uint32_t before_warp[kWarps];
    uint32_t in_block = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      before_warp[warp] = in_block;
      in_block += has_digit ? warp_counts[warp][threadIdx.x] : 0;
    }
    if (has_digit) block_counts[blockIdx.x * kDigits + threadIdx.x] = in_block;
    auto arrival = grid.barrier_arrive();

    uint32_t start_in_block = 0;
    DigitScan(scan).ExclusiveSum(in_block, start_in_block);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      if (has_digit) warp_counts[warp][threadIdx.x] = start_in_block + before_warp[warp];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kRounds; ++k) {
      if (k >= rounds) break;
      const uint32_t place = warp_counts[threadIdx.x / 32][digit_of(own_keys[k])] + ranks[k];
      keys[place] = own_keys[k];
      if (has_values) values[place] = own_values[k];
    }

    grid.barrier_wait(std::move(arrival));
    const uint32_t start = StartOfDigit(block_counts);
    if (has_digit) moves[threadIdx.x] = start - start_in_block;
    __syncthreads();
    const int in_this_block =
        min(count - static_cast<int>(blockIdx.x) * rounds * kThreads, rounds * kThreads);
#pragma unroll
    for (int k = 0; k < kRounds; ++k) {
      const int place = k * kThreads + threadIdx.x;
      if (place >= in_this_block) continue;
      const Key key = keys[place];
      const uint32_t to = moves[digit_of(key)] + place;
      job.spare_keys[to] = key;
      if (has_values) job.spare_values[to] = values[place];
    }
  }
};

// For a job whose pairs are there already.
struct NoStep {};

// Writes the thread's own pairs, as Sorter::FillAndSort says.
template <int kRounds, typename Step>
__device__ void Fill(const Step& step, int first, int count) {
  decltype(step.Load(0)) loaded[kRounds];
#pragma unroll
  for (int k = 0; k < kRounds; ++k) loaded[k] = step.Load(min(first + 32 * k, count - 1));
#pragma unroll
  for (int k = 0; k < kRounds; ++k) {
    if (first + 32 * k < count) step.Store(first + 32 * k, loaded[k]);
  }
}

template <typename Block, typename Key, typename Step>
__global__ void __launch_bounds__(kThreads)
    Kernel(SortJob<Key> job, int needed_rounds, int bits, const __grid_constant__ Step step) {
  extern __shared__ uint4 shared[];
  WaitForEarlierKernels();
  const int rounds = Block::Rounds(needed_rounds);
  const int warp_lane = threadIdx.x % 32;
  const int first = (blockIdx.x * kThreads + threadIdx.x - warp_lane) * rounds + warp_lane;
  if constexpr (!std::is_same_v<Step, NoStep>)
    Fill<Block::kPairs / kThreads>(step, first, static_cast<int>(job.count));
  for (int shift = job.begin_bit; shift < job.end_bit; shift += bits) {
    if (shift > job.begin_bit) cooperative_groups::this_grid().sync();
    reinterpret_cast<Block*>(shared)->SortByDigit(job, first, rounds, shift,
                                                  min(bits, job.end_bit - shift));
    job.SwapWithSpares();
  }
}

// False if the input is too long, or the GPU cannot hold the grid, as when it is small or is shared
// through MPS. A cooperative launch fails rather than start with blocks that do not fit.
template <typename Block, typename Key, typename Step = NoStep>
bool TryToSort(CudaDevice& device, SortJob<Key>& job, const Step& step = {}) {
  constexpr size_t kUsualSharedBytes = 48 << 10;
  const int64_t most_blocks = std::min(device.multiprocessors(), kMostBlocks);
  if (job.count > most_blocks * Block::kPairs || sizeof(Block) > device.most_shared_bytes())
    return false;
  const int rounds = Block::Rounds(static_cast<int>(CeilDiv(job.count, most_blocks * kThreads)));
  const int total_bits = job.end_bit - job.begin_bit;
  const int64_t passes = CeilDiv(total_bits, Block::kBits);
  const auto bits = static_cast<int>(CeilDiv(total_bits, passes));
  const auto kernel = Kernel<Block, Key, Step>;
  if (sizeof(Block) > kUsualSharedBytes) {
    device.MakeCurrent();
    device.Record(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Block)));
  }
  const LaunchShape shape{CeilDiv(job.count, rounds * kThreads), kThreads, /*is_cooperative=*/true,
                          sizeof(Block)};
  if (Launch(device, shape, kernel, job, rounds, bits, step) != cudaSuccess) {
    cudaGetLastError();
    return false;
  }
  if (passes % 2 == 1) job.SwapWithSpares();
  return true;
}

// Wide digits save a pass, where waiting for the grid takes most of the time.
template <typename Key>
using ShortBlock = Block<Key, 4, 4, 9>;
template <typename Key>
using LongBlock = Block<Key, 1, 16, 8>;

}  // namespace hashery::gpu::resident_sort

namespace hashery::gpu {

template <typename Step>
bool TryToFillAndSort(Device& device, SortJob<uint64_t>& job, const Step& step) {
  return resident_sort::TryToSort<resident_sort::ShortBlock<uint64_t>>(
      static_cast<CudaDevice&>(device), job, step);
}

}  // namespace hashery::gpu

#define HASHERY_SORT_KERNEL(...) \
  template bool hashery::gpu::TryToFillAndSort(Device&, SortJob<uint64_t>&, const __VA_ARGS__&)
