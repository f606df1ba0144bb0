hashery_library(verbs
  SOURCES grid_reads.cc grid_writes.cc row_jobs.cc table_job.cc table_operation.cc upkeep_jobs.cc
          validation.cc voxelize_job.cc
  LINKS hashery::session hashery::transfer)
