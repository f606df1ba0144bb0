hashery_library(device
  SOURCES block_pool.cc device.cc growable_buffer.cc guest.cc memory_budget.cc open_device.cc
    shared_memory.cc trace_range.cc
          cpu/cpu_device.cc cpu/host_memory.cc cpu/radix_sort.cc cpu/thread_pool.cc
  CUDA_SOURCES cuda/cuda_device.cc cuda/guests.cc cuda/sort.cu cuda/virtual_memory.cc
  LINKS hashery::core absl::function_ref Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(hashery_device PUBLIC HASHERY_WITH_CUDA=$<BOOL:${HASHERY_WITH_CUDA}>)
