# Lets code go into a shared library, ours or a user's, and still be inlined as in a program.
set(HASHERY_PIC_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:-fPIC;-fno-semantic-interposition>"
                        "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fPIC>")

# hashery_library(name SOURCES ... [CUDA_SOURCES ...] [LINKS ...])
# Adds the static library hashery::name. CUDA_SOURCES are left out of a build without CUDA.
function(hashery_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;CUDA_SOURCES;LINKS")
  add_library(hashery_${name} STATIC ${arg_SOURCES})
  add_library(hashery::${name} ALIAS hashery_${name})
  target_include_directories(hashery_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_options(hashery_${name} PRIVATE ${HASHERY_PIC_OPTIONS})
  target_link_libraries(hashery_${name} PUBLIC ${arg_LINKS})
  if(HASHERY_WITH_CUDA AND arg_CUDA_SOURCES)
    target_sources(hashery_${name} PRIVATE ${arg_CUDA_SOURCES})
    set_source_files_properties(${arg_CUDA_SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    target_include_directories(hashery_${name} SYSTEM PRIVATE
                               ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  endif()
endfunction()

# hashery_test(name SOURCES ... LINKS ...)
# Adds a GoogleTest program whose tests carry the CTest label `name`.
function(hashery_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  include(GoogleTest)
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LINKS} GTest::gmock GTest::gtest_main)
  # Optimising GoogleTest's macros takes longer than it saves.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} TIMEOUT 600)
endfunction()
