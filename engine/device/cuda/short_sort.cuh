#pragma once

// A radix sort in one cooperative launch, for inputs short enough that all their blocks are
// resident at once, such as a lidar scan. CUB's sort is built for throughput, and spends a dozen
// launches and memsets on such an input.
//
// Each pass ranks a block's pairs by one digit, publishes the block's digit counts, waits for the
// grid, and moves each pair to where all the counts say that it belongs.

#include <cooperative_groups.h>

#include <cub/block/block_scan.cuh>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cuda/overlap.cuh"

namespace hashery::gpu::short_sort {

inline constexpr int kWidestDigit = 9;
// One thread for each value of a digit.
inline constexpr int kThreads = 1 << kWidestDigit;
inline constexpr int kWarps = kThreads / 32;
inline constexpr int kPairsPerThread = 4;
inline constexpr int kPairsPerBlock = kThreads * kPairsPerThread;
inline constexpr int64_t kScratchBytesPerBlock = kThreads * sizeof(uint16_t);

// Returns how many of the warp's earlier pairs have this digit, and adds the round to `counts`.
__device__ inline uint32_t RankInWarp(uint32_t digit, bool present, uint16_t* counts) {
  uint32_t peers = __ballot_sync(~0U, present);
#pragma unroll
  for (int bit = 0; bit < kWidestDigit; ++bit) {
    const bool set = (digit >> bit & 1) != 0;
    const uint32_t same = __ballot_sync(~0U, set);
    peers &= set ? same : ~same;
  }
  const uint32_t earlier_peers = __popc(peers & ((1U << threadIdx.x % 32) - 1));
  const uint32_t earlier_rounds = counts[digit];
  __syncwarp();
  if (present && earlier_peers == 0) counts[digit] = earlier_rounds + __popc(peers);
  __syncwarp();
  return earlier_rounds + earlier_peers;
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

// The threads that sum the blocks' counts form this many teams, which take the blocks in turn.
inline constexpr int kTeams = PackedCounts::kDigits;
inline constexpr int kTeamSize = kThreads / kTeams;
inline constexpr int kMostBlocks = kTeams * (UINT16_MAX / kPairsPerBlock);

// Where this block's first pair with the digit threadIdx.x goes.
__device__ inline uint32_t StartOfDigit(const uint16_t* block_counts) {
  __shared__ cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>::TempStorage storage;
  __shared__ PackedCounts earlier_by_team[kTeams][kTeamSize];
  __shared__ PackedCounts all_by_team[kTeams][kTeamSize];
  const unsigned team = threadIdx.x / kTeamSize;
  const unsigned member = threadIdx.x % kTeamSize;
  PackedCounts earlier{};
  PackedCounts all{};
  // A fixed number of reads at a time, since only those of an unrolled loop are in flight together.
  constexpr int kReads = 8;
  for (unsigned first = team; first < gridDim.x; first += kReads * kTeams) {
    uint4 read[kReads];
#pragma unroll
    for (int k = 0; k < kReads; ++k) {
      const unsigned block = min(first + k * kTeams, gridDim.x - 1);
      read[k] = __ldcg(reinterpret_cast<const uint4*>(block_counts + block * kThreads) + member);
    }
#pragma unroll
    for (int k = 0; k < kReads; ++k) {
      if (first + k * kTeams < gridDim.x) all.Add(read[k]);
      if (first + k * kTeams < blockIdx.x) earlier.Add(read[k]);
    }
  }
  earlier_by_team[team][member].words = earlier.words;
  all_by_team[team][member].words = all.words;
  __syncthreads();

  uint32_t in_earlier_blocks = 0;
  uint32_t in_all_blocks = 0;
  const unsigned pack = threadIdx.x / PackedCounts::kDigits;
  const unsigned place = threadIdx.x % PackedCounts::kDigits;
#pragma unroll
  for (int each = 0; each < kTeams; ++each) {
    in_earlier_blocks += earlier_by_team[each][pack].counts[place];
    in_all_blocks += all_by_team[each][pack].counts[place];
  }
  uint32_t with_lower_digits = 0;
  cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>(storage).ExclusiveSum(
      in_all_blocks, with_lower_digits);
  return with_lower_digits + in_earlier_blocks;
}

template <typename Key>
__device__ void SortByDigit(const SortJob<Key>& job, int shift, int bits) {
  __shared__ uint16_t warp_counts[kWarps][kThreads];
  __shared__ uint32_t digit_starts[kThreads];
  auto* block_counts = reinterpret_cast<uint16_t*>(job.scratch);
  const int warp = threadIdx.x / 32;
  const int first = blockIdx.x * kPairsPerBlock + warp * 32 * kPairsPerThread + threadIdx.x % 32;
  const auto present = [&](int k) { return first + 32 * k < job.count; };
  const auto digit_of = [&](Key key) {
    return static_cast<uint32_t>(key >> shift) & ((1U << bits) - 1);
  };

  Key keys[kPairsPerThread];
  uint32_t values[kPairsPerThread];
  uint32_t ranks[kPairsPerThread];
#pragma unroll
  for (int k = 0; k < kPairsPerThread; ++k) {
    keys[k] = present(k) ? job.keys[first + 32 * k] : 0;
    values[k] = present(k) && job.values != nullptr ? job.values[first + 32 * k] : 0;
  }
  for (auto& counts : warp_counts) counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kPairsPerThread; ++k) {
    ranks[k] = RankInWarp(digit_of(keys[k]), present(k), warp_counts[warp]);
  }
  __syncthreads();
  uint32_t in_block = 0;
  for (auto& counts : warp_counts) {
    const uint32_t in_warp = counts[threadIdx.x];
    counts[threadIdx.x] = in_block;
    in_block += in_warp;
  }
  block_counts[blockIdx.x * kThreads + threadIdx.x] = in_block;

  cooperative_groups::this_grid().sync();
  digit_starts[threadIdx.x] = StartOfDigit(block_counts);
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kPairsPerThread; ++k) {
    if (!present(k)) continue;
    const uint32_t digit = digit_of(keys[k]);
    const uint32_t to = digit_starts[digit] + warp_counts[warp][digit] + ranks[k];
    job.spare_keys[to] = keys[k];
    if (job.values != nullptr) job.spare_values[to] = values[k];
  }
}

template <typename Key>
__global__ void __launch_bounds__(kThreads) Kernel(SortJob<Key> job, int bits) {
  WaitForEarlierKernels();
  for (int shift = job.begin_bit; shift < job.end_bit; shift += bits) {
    if (shift > job.begin_bit) cooperative_groups::this_grid().sync();
    SortByDigit(job, shift, min(bits, job.end_bit - shift));
    job.SwapWithSpares();
  }
}

// False if the input is too long, or the GPU cannot hold the grid just now, as when it is shared
// through MPS.
template <typename Key>
bool TryToSort(CudaDevice& device, SortJob<Key>& job) {
  const int64_t blocks = CeilDiv(job.count, kPairsPerBlock);
  if (blocks > std::min(device.multiprocessors(), kMostBlocks)) return false;
  const int total_bits = job.end_bit - job.begin_bit;
  const int64_t passes = CeilDiv(total_bits, kWidestDigit);
  const auto bits = static_cast<int>(CeilDiv(total_bits, passes));
  if (Launch(device, {blocks, kThreads, /*is_cooperative=*/true}, Kernel<Key>, job, bits) !=
      cudaSuccess) {
    cudaGetLastError();
    return false;
  }
  if (passes % 2 == 1) job.SwapWithSpares();
  return true;
}

}  // namespace hashery::gpu::short_sort
