hashery_library(client
  SOURCES address.cc client.cc connection.cc grid_handle.cc grpc_transport.cc request_ids.cc
          retrier.cc table_handle.cc
  LINKS hashery::core)
target_link_libraries(hashery_client PRIVATE hashery::files hashery::proto)
