hashery_library(runtime
  SOURCES runtime.cc
  LINKS hashery::verbs)
