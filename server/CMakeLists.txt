find_path(HASHERY_GRPC_PROTO_DIR grpc/health/v1/health.proto
          PATHS ${CMAKE_SYSTEM_PREFIX_PATH} PATH_SUFFIXES share/grpc-proto REQUIRED)
hashery_generate(health ${HASHERY_GRPC_PROTO_DIR} grpc/health/v1/health)

find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib)
find_library(HASHERY_PROMETHEUS prometheus-cpp-core REQUIRED)

hashery_library(server
  SOURCES admission.cc dispatch.cc expectations.cc listen_address.cc listener.cc process_setup.cc
    server.cc server_context.cc server_limits.cc tensors.cc
    access/local_token_files.cc access/permit.cc access/tls.cc access/tokens.cc
    grpc/arrivals.cc grpc/builder_options.cc grpc/event_loop.cc grpc/grpc_call.cc
    grpc/health_service.cc grpc/operation_services.cc grpc/pipelines.cc grpc/replication_service.cc
    grpc/storage_service.cc
    monitoring/metrics.cc monitoring/metrics_endpoint.cc
    replication/followers.cc replication/following.cc replication/group.cc
    replication/membership.cc replication/peer_call.cc replication/wire.cc
    in_process/guests.cc same_host/call_handler.cc
    same_host/conversation.cc same_host/framed_socket.cc same_host/invitations.cc
    same_host/same_host_listener.cc same_host/staging_buffers.cc
    same_host/table_offer.cc ${health}
  LINKS hashery::replication hashery::mapped hashery::client hashery::proto
    gRPC::grpc++_reflection OpenSSL::Crypto ${httplib_LINK_LIBRARIES} ${HASHERY_PROMETHEUS})
target_link_libraries(hashery_server PRIVATE $<BUILD_INTERFACE:PkgConfig::httplib>)

hashery_library(daemon SOURCES daemon.cc flags.cc instance.cc monitoring/log_format.cc
  LINKS hashery::server absl::time)
target_link_libraries(hashery_daemon PRIVATE
  $<BUILD_INTERFACE:CLI11::CLI11> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
# Flags and log lines need no speed, and their libraries take three times as long to compile optimised.
# Not -O0: the whole program, and its shared libraries, may use these files' copies of std::string.
set_source_files_properties(flags.cc monitoring/log_format.cc PROPERTIES COMPILE_OPTIONS -Og)
if(gRPC_VERSION VERSION_LESS 1.65)
  target_compile_definitions(hashery_daemon PRIVATE HASHERY_GRPC_HAS_LOG_FUNCTION=1)
else()
  target_link_libraries(hashery_daemon PRIVATE absl::log_globals absl::log_initialize
    absl::log_sink_registry)
endif()

# For our own programs only. A request's small objects are freed on other threads than made them,
# which costs glibc's malloc a lock each. A sanitizer brings its own allocator.
add_library(hashery_allocator OBJECT allocator.cc)
if(NOT HASHERY_SANITIZERS)
  find_library(HASHERY_JEMALLOC jemalloc REQUIRED)
  target_link_libraries(hashery_allocator PUBLIC ${HASHERY_JEMALLOC})
endif()

add_executable(hasheryd main.cc)
target_link_libraries(hasheryd PRIVATE hashery::daemon hashery_allocator)
