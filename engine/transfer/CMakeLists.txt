hashery_library(transfer
  SOURCES inputs.cc staged_rows.cc staged_voxels.cc staging.cc
  LINKS hashery::batching hashery::voxel)
