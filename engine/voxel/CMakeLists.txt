hashery_library(voxel
  SOURCES grid.cc lattice.cc nearest.cc ordering.cc pose_search.cc voxelize.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::table)
