hashery_library(table
  SOURCES columns.cc expiry.cc import.cc insert.cc recency.cc row_store.cc table.cc upkeep.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::index)
