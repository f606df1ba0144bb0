hashery_library(replication
  SOURCES aside.cc feed.cc log_run.cc replica.cc tap.cc
  LINKS hashery::runtime)
