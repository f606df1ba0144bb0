#include "bench/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>
#include <vector>

#include "bench/measure.h"
#include "engine/storage/file_system.h"

namespace hashery::bench {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPieceBytes = int64_t{4} << 20;

// Random, since a disk may compress.
std::vector<uint64_t> RandomWords(int64_t bytes) {
  std::vector<uint64_t> words(bytes / sizeof(uint64_t));
  std::ranges::generate(words, std::mt19937_64());
  return words;
}

// It has no name, and so goes when it is closed.
absl::StatusOr<std::unique_ptr<File>> ScratchFile(const fs::path& folder) {
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                           LocalFileSystem().Open(folder / "scratch", OpenMode::kCreateEmpty));
  HASHERY_RETURN_IF_ERROR(LocalFileSystem().Remove(file->path()));
  return file;
}

}  // namespace

absl::StatusOr<double> TimeSequentialWrite(const fs::path& folder, int64_t bytes,
                                           bool starts_early) {
  const std::vector<uint64_t> piece = RandomWords(kPieceBytes);
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, ScratchFile(folder));
  const double start = Now();
  for (int64_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const int64_t length = std::min(kPieceBytes, bytes - offset);
    HASHERY_RETURN_IF_ERROR(file->Write(offset, std::as_bytes(std::span(piece)).first(length)));
    if (starts_early) file->StartSyncing(offset, length);
  }
  HASHERY_RETURN_IF_ERROR(file->Sync());
  return Now() - start;
}

absl::StatusOr<double> TimeAppendAndFlush(const fs::path& folder) {
  constexpr int64_t kBytes = 4096;
  constexpr int kAppends = 200;
  const std::vector<uint64_t> piece = RandomWords(kBytes);
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, ScratchFile(folder));
  std::vector<double> times;
  for (int i = 0; i < kAppends; ++i) {
    const double start = Now();
    HASHERY_RETURN_IF_ERROR(file->Write(i * kBytes, std::as_bytes(std::span(piece))));
    HASHERY_RETURN_IF_ERROR(file->Sync());
    times.push_back(Now() - start);
  }
  return Quantile(times, 0.5);
}

absl::StatusOr<double> TimeSequentialRead(const fs::path& folder) {
  EvictFromCache(folder);
  std::vector<std::byte> piece(kPieceBytes);
  const double start = Now();
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    HASHERY_ASSIGN_OR_RETURN(const auto file,
                             LocalFileSystem().Open(entry.path(), OpenMode::kRead));
    HASHERY_ASSIGN_OR_RETURN(const int64_t size, file->Size());
    for (int64_t offset = 0; offset < size; offset += kPieceBytes) {
      HASHERY_RETURN_IF_ERROR(
          file->Read(offset, std::span(piece).first(std::min(kPieceBytes, size - offset))));
    }
  }
  return Now() - start;
}

void EvictFromCache(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const int descriptor = open(entry.path().c_str(), O_RDONLY | O_CLOEXEC);
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    close(descriptor);
  }
}

}  // namespace hashery::bench
