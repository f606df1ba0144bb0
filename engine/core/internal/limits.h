#pragma once

#include <cstdint>

namespace hashery {

inline constexpr int kMaxNameLength = 128;
inline constexpr int kMaxRank = 8;
inline constexpr int kMaxKeyVectorLength = 8;
inline constexpr int kMaxKeyBytes = 64;
inline constexpr int kMaxColumns = 32;
inline constexpr int64_t kMaxRowBytes = int64_t{64} << 10;
inline constexpr int kMaxVoxelDims = 8;
inline constexpr int kMaxFeatures = 32;
// The classes of all of a grid's votes together.
inline constexpr int kMaxVoteClasses = 4096;
inline constexpr int kMaxNearestVoxels = 128;
// How far a registration looks for a surface, in voxels.
inline constexpr int kMaxRegisterReach = 32;
inline constexpr uint64_t kMaxPointsInMergedVoxel = uint64_t{1} << 50;
// Within these, no distance between cells overflows or vanishes when it is squared.
inline constexpr double kSmallestGridVoxel = 1e-100;
inline constexpr double kLargestGridVoxel = 1e100;
// An occupancy map squares distances in float32.
inline constexpr double kSmallestMapCell = 1e-6;
inline constexpr double kLargestMapCell = 1e6;
inline constexpr int64_t kFarthestSensorCells = int64_t{1} << 30;
// The cells that one ray may cross, and a length in cells that stays below that in any direction.
inline constexpr int64_t kMaxRayCells = int64_t{1} << 16;
inline constexpr int64_t kMaxCastCells = kMaxRayCells / 2;
// For all the rays of one request.
inline constexpr int64_t kMaxScanCells = int64_t{1} << 30;
inline constexpr int64_t kMaxScanBlocks = int64_t{1} << 20;
inline constexpr int kMaxFindsInOneCall = 1024;
// Far more updates than a column can have, so that counting on from here cannot overflow.
inline constexpr int64_t kMaxSteps = int64_t{1} << 60;
inline constexpr int64_t kMaxAdmitAfter = 65535;
inline constexpr int64_t kDefaultMaxCandidates = int64_t{1} << 22;
// Of a table's candidates with their counts, which a snapshot copies in one piece.
inline constexpr int64_t kMaxCandidateBytes = int64_t{272} << 20;
inline constexpr double kShortestTtlSeconds = 0.001;
inline constexpr double kLongestTtlSeconds = 1e9;

inline constexpr int64_t kMaxBatchItems = int64_t{1} << 20;
// Keys or points in one call.
inline constexpr int64_t kMaxElements = int64_t{1} << 28;

// Rows in one table. A slot has 31 bits for a row, and an insert numbers its elements after the
// last row.
inline constexpr int64_t kMaxRows = (int64_t{1} << 31) - kMaxElements;

// Protocol Buffers stops at 2 GiB. The default takes 4M keys with 256 bytes of values each.
inline constexpr int64_t kLargestMessageBytes = int64_t{2047} << 20;
inline constexpr int64_t kDefaultMaxMessageBytes = int64_t{1536} << 20;

}  // namespace hashery
