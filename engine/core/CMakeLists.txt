hashery_library(core
  SOURCES byte_size.cc dtype.cc durability.cc grid_spec.cc names.cc point_checks.cc shard.cc
          table_spec.cc tensor.cc version.cc voxelize_settings.cc
  LINKS absl::status absl::statusor absl::strings absl::str_format)
set_source_files_properties(version.cc PROPERTIES
                            COMPILE_DEFINITIONS HASHERY_VERSION="${PROJECT_VERSION}")
