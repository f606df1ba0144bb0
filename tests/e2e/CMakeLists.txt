# The manual's C++ blocks as one program, for test_manual.py. Only scripts/test.sh builds it, so that
# a slip in a page does not stop the build.
set(source ${CMAKE_CURRENT_BINARY_DIR}/manual_cpp.cc)
add_custom_target(manual_cpp_source
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/project/manual.py ${source} BYPRODUCTS ${source} VERBATIM)
add_executable(manual_cpp EXCLUDE_FROM_ALL ${source})
add_dependencies(manual_cpp manual_cpp_source)
target_link_libraries(manual_cpp PRIVATE hashery::client hashery::formats)
target_compile_options(manual_cpp PRIVATE -O0 -UNDEBUG -Wno-unused -Wno-unused-parameter)
set_target_properties(manual_cpp PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests UNITY_BUILD OFF)

add_library(gpu_fault MODULE server/gpu_fault.cc)
target_link_libraries(gpu_fault PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(gpu_fault PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
