hashery_library(index
  SOURCES index.cc linear_index.cc occurrences.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::device)
