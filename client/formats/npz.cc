#include "client/formats/npz.h"

#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <deque>

#include "absl/strings/strip.h"
#include "client/formats/npy.h"
#include "client/formats/values.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

std::string ErrorText(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

// A deflated member can only be read forwards, so going back opens it again.
class Member final : public ByteSource {
 public:
  Member(std::shared_ptr<zip> archive, int position, int64_t size)
      : archive_(std::move(archive)), position_(position), size_(size) {}

  int64_t size() const override { return size_; }

  absl::Status ReadAt(int64_t offset, std::span<char> out) override {
    if (file_ == nullptr || offset < offset_) {
      file_.reset(zip_fopen_index(archive_.get(), position_, 0));
      if (file_ == nullptr)
        return InvalidArgument("cannot read it: ", zip_strerror(archive_.get()));
      offset_ = 0;
    }
    while (offset_ < offset) {
      std::string skipped(std::min<int64_t>(offset - offset_, 1 << 16), '\0');
      HASHERY_RETURN_IF_ERROR(Read(skipped));
    }
    HASHERY_RETURN_IF_ERROR(Read(out));
    // libzip compares the checksum when it is asked for more than there is.
    if (char extra = 0; offset_ == size_ && zip_fread(file_.get(), &extra, 1) != 0)
      return Damaged();
    return absl::OkStatus();
  }

 private:
  absl::Status Read(std::span<char> out) {
    while (!out.empty()) {
      const int64_t count = zip_fread(file_.get(), out.data(), out.size());
      if (count < 0) return Damaged();
      if (count == 0) return InvalidArgument("cut short at byte ", offset_, " of ", size_);
      offset_ += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::Status Damaged() const {
    return InvalidArgument("the archive is damaged: ", zip_file_strerror(file_.get()));
  }

  std::shared_ptr<zip> archive_;
  int position_;
  int64_t size_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_{nullptr, zip_fclose};
  int64_t offset_ = 0;
};

// libzip only reads its sources, but declares them writable.
zip_buffer_fragment_t Fragment(std::span<const std::byte> bytes) {
  return {reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(bytes.data())), bytes.size()};
}

bool AddMember(zip* archive, const std::string& name, const std::string& header,
               std::span<const std::byte> data) {
  const std::array fragments = {Fragment(std::as_bytes(std::span(header))), Fragment(data)};
  zip_source_t* source =
      zip_source_buffer_fragment(archive, fragments.data(), data.empty() ? 1 : 2, 0);
  if (source == nullptr) return false;
  const int64_t position = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (position < 0) zip_source_free(source);
  return position >= 0 && zip_set_file_compression(archive, position, ZIP_CM_STORE, 0) == 0;
}

}  // namespace

absl::StatusOr<NpzArchive> NpzArchive::Open(const InputFile& file) {
  const int descriptor = dup(file.descriptor());
  if (descriptor < 0) return FileError("cannot open it");
  int code = 0;
  zip* opened = zip_fdopen(descriptor, 0, &code);
  if (opened == nullptr) {
    close(descriptor);
    return InvalidArgument("not a .npz file, or one that is cut short: ", ErrorText(code));
  }
  NpzArchive archive;
  archive.archive_.reset(opened, zip_discard);
  for (int64_t i = 0; i < zip_get_num_entries(opened, 0); ++i) {
    const char* name = zip_get_name(opened, i, 0);
    if (name == nullptr) return InvalidArgument("the archive is damaged: ", zip_strerror(opened));
    archive.names_.emplace_back(absl::StripSuffix(name, ".npy"));
  }
  if (archive.names_.empty()) return InvalidArgument("the archive holds no arrays");
  return archive;
}

absl::StatusOr<ArrayReader> NpzArchive::OpenArray(int position) const {
  zip_stat_t status;
  if (zip_stat_index(archive_.get(), position, 0, &status) != 0 || status.size > INT64_MAX) {
    return InvalidArgument("the archive's entry for ", Quoted(names_[position]), " is damaged");
  }
  return WithContext(OpenNpy(std::make_unique<Member>(archive_, position, status.size)),
                     absl::StrCat("array ", Quoted(names_[position])));
}

absl::Status WriteNpz(const std::string& path, const std::vector<ColumnView>& arrays) {
  // libzip reads these when the archive is closed.
  std::deque<std::string> headers;
  std::deque<Tensor> widened;

  int code = 0;
  std::unique_ptr<zip, void (*)(zip*)> archive(
      zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  if (archive == nullptr)
    return absl::FailedPreconditionError("cannot write it: " + ErrorText(code));
  const auto failure = [&] {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot write it: ", zip_strerror(archive.get())));
  };
  for (const ColumnView& array : arrays) {
    TensorView values = array.values;
    if (values.type.dtype == DType::kBfloat16) {
      HASHERY_ASSIGN_OR_RETURN(widened.emplace_back(),
                               Convert(Tensor::CopyOf(values), DType::kFloat32));
      values = widened.back().view();
    }
    const std::string& header = headers.emplace_back(NpyHeader(values.type));
    if (!AddMember(archive.get(), array.name + ".npy", header, values.data)) return failure();
  }
  if (zip_close(archive.get()) != 0) return failure();
  std::ignore = archive.release();  // A close that succeeds frees it.
  return absl::OkStatus();
}

}  // namespace hashery::formats
