find_package(OpenSSL REQUIRED)
hashery_library(client
  SOURCES address.cc backups.cc buffer_pool.cc call_queue.cc client.cc connect_options.cc
          connection.cc credentials.cc flattening.cc gpu.cc grid_handle.cc grpc_channels.cc hold.cc
          local_token.cc messages.cc opened_session.cc ordered_run.cc page_stream.cc pipeline.cc
          pipeline_queues.cc process.cc receipts.cc request_ids.cc retrier.cc same_host_calls.cc
          same_host_link.cc same_host_socket.cc servers.cc sessions.cc splitting.cc table_calls.cc
          table_handle.cc table_runs.cc transport.cc voxel_calls.cc workers.cc
          shards/agreement.cc shards/checks.cc shards/failures.cc shards/joiner.cc shards/routing.cc
          shards/sharded_call.cc shards/sharded_rename.cc shards/sharded_scan.cc
          shards/sharded_tables.cc shards/survey.cc shards/totals.cc
  LINKS hashery::core hashery::string_keys)
target_link_libraries(hashery_client PRIVATE
  absl::cord absl::hash hashery::files hashery::proto OpenSSL::Crypto Threads::Threads
  ${CMAKE_DL_LIBS})
