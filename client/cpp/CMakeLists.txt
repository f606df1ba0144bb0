hashery_library(client SOURCES client.cc grpc_connection.cc LINKS hashery::core)
target_link_libraries(hashery_client PRIVATE hashery::proto)
