find_path(HASHERY_GRPC_PROTO_DIR grpc/health/v1/health.proto
          PATHS ${CMAKE_SYSTEM_PREFIX_PATH} PATH_SUFFIXES share/grpc-proto REQUIRED)
hashery_generate(health ${HASHERY_GRPC_PROTO_DIR} grpc/health/v1/health WITH_SERVICES)

hashery_library(server
  SOURCES grid_service.cc health_service.cc listen_address.cc server.cc session_service.cc
          storage_service.cc table_messages.cc table_service.cc voxel_service.cc ${health}
  LINKS hashery::runtime hashery::proto gRPC::grpc++_reflection)

add_executable(hasheryd flags.cc main.cc)
target_link_libraries(hasheryd PRIVATE hashery::server CLI11::CLI11)
# Parsing flags needs no speed, and CLI11 takes three times as long to compile optimised.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)
