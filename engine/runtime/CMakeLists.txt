hashery_library(runtime
  SOURCES batcher.cc catalog.cc row_jobs.cc runtime.cc session.cc staged_rows.cc staging.cc
          table_job.cc validation.cc voxelize_job.cc
  LINKS hashery::table hashery::voxel)
