find_library(HASHERY_ISAL isal REQUIRED)

hashery_library(storage
  SOURCES backup.cc change.cc check.cc data_directory.cc definition.cc frames.cc
          local_file_system.cc log_writer.cc replay.cc request_window.cc row_ledger.cc
          session_files.cc worker_pool.cc
  LINKS hashery::core absl::function_ref absl::inlined_vector Threads::Threads ${HASHERY_ISAL})
