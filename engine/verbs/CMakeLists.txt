hashery_library(verbs
  SOURCES changes.cc group.cc runner.cc verb.cc voxelize.cc grid/voxels.cc table/rows.cc
  LINKS hashery::embedding hashery::occupancy hashery::session hashery::transfer)
