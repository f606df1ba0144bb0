hashery_library(session
  SOURCES apply_effects.cc catalog.cc catalog_replication.cc keeper.cc kept_results.cc loader.cc loan.cc
          recorder.cc saver.cc session.cc snapshot.cc tracker.cc
  LINKS hashery::batching hashery::voxel)
