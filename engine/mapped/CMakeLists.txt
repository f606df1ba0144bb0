hashery_library(mapped
  SOURCES host_pages.cc layout.cc mapped_table.cc
  CUDA_SOURCES gpu_pages.cc kernels.cu
  LINKS hashery::embedding)
