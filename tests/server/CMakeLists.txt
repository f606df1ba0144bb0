hashery_test(server SOURCES guests_test.cc tensors_test.cc LINKS hashery::hosted engine_host)
