hashery_test(server SOURCES tensors_test.cc LINKS hashery::server engine_host)
