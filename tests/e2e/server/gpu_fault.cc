// Preloaded into a server, this gives its CUDA context a real, sticky fault. It waits for the file
// that GPU_FAULT_TRIGGER names, and removes it afterwards.
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace {

constexpr const char* kWritesToNull = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry fault() {
  .reg .b64 nowhere;
  mov.u64 nowhere, 0;
  st.global.u32 [nowhere], 1;
  ret;
})";

template <typename... Arguments>
void CallDriver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void FaultOnCue(const char* trigger) {
  while (access(trigger, F_OK) != 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  void* context = nullptr;
  void* module = nullptr;
  void* kernel = nullptr;
  CallDriver("cuDevicePrimaryCtxRetain", &context, 0);
  CallDriver("cuCtxSetCurrent", context);
  CallDriver("cuModuleLoadData", &module, kWritesToNull);
  CallDriver("cuModuleGetFunction", &kernel, module, "fault");
  CallDriver("cuLaunchKernel", kernel, 1U, 1U, 1U, 1U, 1U, 1U, 0U, nullptr, nullptr, nullptr);
  CallDriver("cuCtxSynchronize");
  unlink(trigger);
}

// The thread must not take the signals that the server waits for.
[[gnu::constructor]] void Start() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  std::thread(FaultOnCue, std::getenv("GPU_FAULT_TRIGGER")).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace
