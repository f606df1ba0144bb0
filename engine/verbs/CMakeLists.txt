hashery_library(verbs
  SOURCES group.cc runner.cc verb.cc voxelize.cc grid/voxels.cc table/rows.cc
  LINKS hashery::embedding hashery::session hashery::transfer)
