add_subdirectory(engine)
if(NOT HASHERY_ENGINE_ONLY)
  add_subdirectory(client)
endif()
