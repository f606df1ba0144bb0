hashery_library(runtime
  SOURCES batcher.cc catalog.cc device_call.cc expiry_timer.cc grid_reads.cc grid_writes.cc inputs.cc
          keeper.cc kept_results.cc loader.cc memory_quotas.cc receipt.cc recorder.cc row_jobs.cc
          runtime.cc saver.cc session.cc
          snapshot.cc staged_rows.cc staged_voxels.cc staging.cc table_job.cc table_operation.cc
          upkeep_jobs.cc validation.cc voxelize_job.cc
  LINKS hashery::storage hashery::voxel)
