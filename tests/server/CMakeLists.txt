hashery_test(server SOURCES guests_test.cc in_process_test.cc tensors_test.cc
  LINKS hashery::hosted engine_host ${CMAKE_DL_LIBS})
# The client's fixtures and the engine use the name Keys differently.
set_source_files_properties(in_process_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(server_test PRIVATE
  HASHERY_BUILD_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(server_test hasheryd)
