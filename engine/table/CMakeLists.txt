hashery_library(table
  SOURCES changes.cc columns.cc expiry.cc host_rows.cc import.cc insert.cc load.cc recency.cc
          row_download.cc row_store.cc sharing.cc table.cc upkeep.cc
          counts/admission.cc counts/candidates.cc counts/frequency.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::index)
