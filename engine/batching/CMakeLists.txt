hashery_library(batching
  SOURCES batcher.cc memory_quotas.cc receipt.cc role.cc standby.cc
  LINKS hashery::device hashery::storage)
