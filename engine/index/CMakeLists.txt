hashery_library(index
  SOURCES cuckoo_index.cc index.cc linear_index.cc occurrences.cc slab_index.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::device)
