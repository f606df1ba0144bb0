#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// A Routing's two slowest steps, in x86's vector instructions. Each takes one whole chunk, and
// returns false, having done nothing, for other arguments or on a processor that lacks them.

namespace hashery::internal {

inline constexpr int64_t kChunkLength = 4096;

// Writes each key's shard. It takes keys of 8 bytes.
bool RouteWithVectors(const std::byte* keys, int64_t key_bytes, int shards,
                      std::span<uint16_t> chosen);
// Lists the elements' offsets, shard after shard, and counts each shard's. It takes few shards.
bool SortWithVectors(std::span<const uint16_t> chosen, std::span<int64_t> counts, uint16_t* sorted);

}  // namespace hashery::internal
