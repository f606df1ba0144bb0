# The generated sources alone, for the lint. Without it Ninja first builds the libraries they link.
add_custom_target(hashery_generated)

# hashery_generate(OUTPUT_VARIABLE ROOT FILE [WITH_SERVICES])
# Runs protoc on ROOT/FILE.proto and appends the C++ sources to OUTPUT_VARIABLE.
function(hashery_generate output root file)
  set(directory ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${directory})
  set(files ${directory}/${file}.pb.cc ${directory}/${file}.pb.h)
  set(arguments --cpp_out=${directory})
  if("WITH_SERVICES" IN_LIST ARGN)
    list(APPEND files ${directory}/${file}.grpc.pb.cc ${directory}/${file}.grpc.pb.h)
    list(APPEND arguments --grpc_out=${directory}
         --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  add_custom_command(OUTPUT ${files} DEPENDS ${root}/${file}.proto
                     COMMAND protobuf::protoc -I${root} ${arguments} ${root}/${file}.proto)
  string(MAKE_C_IDENTIFIER generate_${file} target)
  add_custom_target(${target} DEPENDS ${files})
  add_dependencies(hashery_generated ${target})
  set_source_files_properties(${files} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set(${output} ${${output}} ${files} PARENT_SCOPE)
endfunction()

foreach(messages changes durability embedding grid occupancy pipeline replication same_host session table
                 tensor voxel)
  hashery_generate(generated ${CMAKE_CURRENT_SOURCE_DIR} hashery/v1/${messages})
endforeach()
# The other services are served and called as raw bytes.
hashery_generate(generated ${CMAKE_CURRENT_SOURCE_DIR} hashery/v1/storage WITH_SERVICES)

hashery_library(proto
  SOURCES ${generated} attachments.cc convert.cc operations.cc
  LINKS hashery::core absl::function_ref absl::inlined_vector gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(hashery_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
