# Shared, so that the CUDA runtime and the rest of the engine are sealed inside it, and a program
# that links it needs no toolkit, or may use another.
add_library(hashery_engine SHARED internal/arguments.cc internal/shared_device.cc
                                  embeddings.cc engine.cc table.cc table_view.cc)
add_library(hashery::engine ALIAS hashery_engine)
target_link_libraries(hashery_engine PUBLIC hashery::core
                      PRIVATE hashery::mapped hashery::voxel)
target_compile_options(hashery_engine PRIVATE ${HASHERY_PIC_OPTIONS})
target_link_options(hashery_engine PRIVATE
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(hashery_engine PROPERTIES
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                      VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
