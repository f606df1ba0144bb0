hashery_library(batching
  SOURCES batcher.cc memory_quotas.cc receipt.cc
  LINKS hashery::device hashery::storage)
