hashery_library(table
  SOURCES row_store.cc table.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::index)
