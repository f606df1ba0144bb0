hashery_test(engine
  SOURCES batcher_test.cc core_test.cc device_test.cc index_test.cc runtime_test.cc
          table_model_test.cc table_test.cc values_test.cc voxelize_test.cc
  LINKS hashery::runtime engine_fixtures)

add_library(engine_fixtures STATIC calls.cc device_table.cc devices.cc table_model.cc)
target_link_libraries(engine_fixtures PUBLIC hashery::runtime GTest::gtest)
