hashery_library(transfer SOURCES inputs.cc outputs.cc LINKS hashery::batching absl::inlined_vector)
