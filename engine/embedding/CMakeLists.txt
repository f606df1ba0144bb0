hashery_library(embedding
  SOURCES bags.cc found_keys.cc lookups.cc updates.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::table absl::inlined_vector)
