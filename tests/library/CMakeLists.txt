hashery_test(library SOURCES embeddings_test.cc library_test.cc
  LINKS hashery::engine Threads::Threads)
# A view needs a server.
if(NOT HASHERY_ENGINE_ONLY)
  target_sources(library_test PRIVATE views_test.cc)
  target_link_libraries(library_test PRIVATE hashery::client)
  add_dependencies(library_test hasheryd)
endif()
# So that it also runs elsewhere, with the library beside it.
set_target_properties(library_test PROPERTIES BUILD_RPATH $ORIGIN)

# Like a user's program, it has a CUDA runtime of its own.
target_compile_definitions(library_test PRIVATE HASHERY_WITH_CUDA=$<BOOL:${HASHERY_WITH_CUDA}>
  HASHERY_BUILD_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
if(HASHERY_WITH_CUDA)
  find_library(HASHERY_CUDART cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
  target_sources(library_test PRIVATE streams_test.cc)
  target_include_directories(library_test SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(library_test PRIVATE ${HASHERY_CUDART} ${CMAKE_DL_LIBS} rt)
endif()
