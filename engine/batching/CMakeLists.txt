hashery_library(batching
  SOURCES batcher.cc device_call.cc memory_quotas.cc receipt.cc
  LINKS hashery::device hashery::storage)
