hashery_library(voxel
  SOURCES lattice.cc voxelize.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::device)
