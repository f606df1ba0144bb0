hashery_library(occupancy
  SOURCES costmap.cc insert.cc occupancy_map.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::voxel)
