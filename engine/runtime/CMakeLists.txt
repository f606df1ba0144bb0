hashery_library(runtime
  SOURCES batcher.cc runtime.cc staging.cc table_job.cc voxelize_job.cc
  LINKS hashery::table hashery::voxel)
