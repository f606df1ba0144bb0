find_package(octomap REQUIRED)

hashery_test(engine
  SOURCES admission_test.cc
          batcher_test.cc changes_test.cc columns_test.cc core_test.cc crash_test.cc device_test.cc
          durability_test.cc embedding_test.cc grid_test.cc occupancy_test.cc pose_search_test.cc
          identity_test.cc index_test.cc request_window_test.cc runtime_test.cc saving_test.cc
          replication_test.cc storage_fault_test.cc table_model_test.cc table_test.cc
          host_columns_test.cc nearest_test.cc values_test.cc verbs_test.cc voxelize_test.cc
  LINKS hashery::replication engine_fixtures octomap-static octomath-static)
target_compile_definitions(engine_test PRIVATE
  HASHERY_GOLDEN_DIR="${PROJECT_SOURCE_DIR}/tests/golden")

add_library(engine_fixtures STATIC support/calls.cc support/device_table.cc support/devices.cc
                                   support/script.cc support/table_model.cc)
target_link_libraries(engine_fixtures PUBLIC engine_host GTest::gtest)

# The fuzz targets use these too.
add_library(engine_host STATIC support/fake_file_system.cc support/host.cc)
target_link_libraries(engine_host PUBLIC hashery::runtime)
