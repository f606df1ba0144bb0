hashery_library(verbs
  SOURCES runner.cc verb.cc voxelize.cc grid/voxels.cc table/rows.cc
  LINKS hashery::session hashery::transfer)
