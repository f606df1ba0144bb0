find_package(OpenSSL REQUIRED)
hashery_library(client
  SOURCES client.cc grid_handle.cc occupancy_handle.cc pipeline.cc publish.cc table_handle.cc
          calls/backups.cc calls/bags.cc calls/changes.cc calls/dispatch.cc
          calls/embedding_calls.cc calls/many_tables.cc calls/messages.cc
          calls/opened_session.cc calls/pipeline_queues.cc calls/scans.cc calls/servers.cc
          calls/sessions.cc calls/splitting.cc calls/table_calls.cc calls/totals.cc
          calls/occupancy_calls.cc calls/pages.cc calls/voxel_calls.cc calls/workers.cc
          gpu/gpu.cc
          replicas/group.cc replicas/roster.cc
          retry/ordered_run.cc retry/receipts.cc retry/retrier.cc
          shards/agreement.cc shards/failures.cc shards/gpu_routing.cc shards/routing.cc
          shards/sharded_bags.cc shards/sharded_call.cc shards/sharded_rename.cc
          shards/sharded_tables.cc shards/survey.cc shards/vector_routing.cc
          transport/address.cc transport/buffer_pool.cc transport/connection.cc
          transport/credentials.cc transport/grpc_channels.cc transport/local_token.cc
          transport/in_process_calls.cc
          transport/process.cc transport/same_host_calls.cc transport/same_host_link.cc
          transport/same_host_socket.cc transport/transport.cc
  LINKS hashery::core hashery::string_keys)
target_link_libraries(hashery_client PRIVATE
  absl::cord absl::hash hashery::files hashery::proto OpenSSL::Crypto Threads::Threads
  ${CMAKE_DL_LIBS})

# The kernels that both clients use, as a string literal.
set(routing_ptx ${PROJECT_SOURCE_DIR}/client/python/hashery/_shards/routing.ptx)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${routing_ptx})
file(READ ${routing_ptx} routing_text)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/routing.ptx.inc
     CONTENT "R\"ptx(@routing_text@)ptx\"\n" @ONLY)
target_include_directories(hashery_client SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
