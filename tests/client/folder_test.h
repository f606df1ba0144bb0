#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "engine/core/tensor.h"
#include "tests/status_matchers.h"

namespace hashery::formats {

inline constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

// Gives each test a folder of its own.
class FolderTest : public ::testing::Test {
 protected:
  void SetUp() override {
    folder_ = ::testing::TempDir() + "hashery-formats-XXXXXX";
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string Path(const std::string& name) const { return folder_ + "/" + name; }
  std::string File(const std::string& name, const std::string& bytes) const {
    std::filesystem::remove(Path(name));
    std::ofstream(Path(name), std::ios::binary) << bytes;
    return Path(name);
  }

  std::string folder_;
};

inline std::string Contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// The values of a float32 or float64 tensor.
inline std::vector<double> Numbers(const Tensor& tensor) {
  if (tensor.type.dtype == DType::kFloat32) {
    return {tensor.values<float>().begin(), tensor.values<float>().end()};
  }
  return {tensor.values<double>().begin(), tensor.values<double>().end()};
}

}  // namespace hashery::formats
