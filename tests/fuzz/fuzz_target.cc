#include "tests/fuzz/fuzz_target.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace hashery::fuzz {
namespace {

struct ScratchFolder {
  ScratchFolder() { Require(mkdtemp(path.data()) != nullptr, "a scratch folder can be made"); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "hashery-fuzz-XXXXXX";
};

void WriteFile(const std::string& path, const char* data, size_t size) {
  // File systems flush a file that is cut to nothing and written again, but not a new one.
  std::remove(path.c_str());
  std::ofstream file(path, std::ios::binary);
  Require(file.write(data, static_cast<std::streamsize>(size)).flush().good(), "a file is written");
}

}  // namespace

std::string ScratchPath(absl::string_view name) {
  static const ScratchFolder folder;
  return absl::StrCat(folder.path, "/", name);
}

std::string ScratchFile(absl::string_view name, const uint8_t* data, size_t size) {
  std::string path = ScratchPath(name);
  WriteFile(path, reinterpret_cast<const char*>(data), size);
  return path;
}

std::string ReadFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Require(file.good(), "a file is read");
  return {std::istreambuf_iterator<char>(file), {}};
}

void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

void RequireOk(const absl::Status& status) {
  if (!status.ok()) Require(false, status.ToString().c_str());
}

}  // namespace hashery::fuzz

// libFuzzer calls this before it reads its corpus.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* corpus = std::getenv("HASHERY_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : hashery::fuzz::Seeds()) {
    hashery::fuzz::WriteFile(absl::StrCat(corpus, "/seed-", number++), seed.data(), seed.size());
  }
  return 0;
}
