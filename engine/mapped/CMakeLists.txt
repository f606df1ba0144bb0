hashery_library(mapped
  SOURCES layout.cc
  LINKS hashery::embedding)
