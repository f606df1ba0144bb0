hashery_test(server SOURCES event_loop_test.cc guests_test.cc tensors_test.cc
  LINKS hashery::hosted engine_host)
