// NumPy's .npz format: a zip archive of .npy files. Metadata is "name=value" lines in the archive's
// comment, where numpy.load does not take it for an array.

#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/formats/arrays/array_archive.h"
#include "client/formats/arrays/npy.h"
#include "engine/core/internal/names.h"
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

// A deflated member can only be read forwards, so going back opens it again. An array in Fortran
// order goes back a long way for every batch, and is unpacked once instead.
class Member final : public ByteSource {
 public:
  Member(std::shared_ptr<zip> archive, int position, int64_t size)
      : archive_(std::move(archive)), position_(position), size_(size) {}

  int64_t size() const override { return size_; }

  absl::Status ReadAt(int64_t offset, std::span<char> out) override {
    if (unpacked_ == nullptr && offset < offset_ && offset_ > kCopyBytes) {
      Member whole(archive_, position_, size_);
      HASHERY_ASSIGN_OR_RETURN(unpacked_, InputFile::CopyOf(whole));
    }
    return unpacked_ != nullptr ? unpacked_->ReadAt(offset, out) : ReadPacked(offset, out);
  }

 private:
  absl::Status ReadPacked(int64_t offset, std::span<char> out) {
    if (file_ == nullptr || offset < offset_) {
      file_.reset(zip_fopen_index(archive_.get(), position_, 0));
      if (file_ == nullptr) {
        return InvalidArgument("cannot read it: ", zip_strerror(archive_.get()));
      }
      offset_ = 0;
    }
    while (offset_ < offset) {
      std::string skipped(std::min<int64_t>(offset - offset_, 1 << 16), '\0');
      HASHERY_RETURN_IF_ERROR(Read(skipped));
    }
    HASHERY_RETURN_IF_ERROR(Read(out));
    // libzip compares the checksum when it is asked for more than there is.
    if (char extra = 0; offset_ == size_ && zip_fread(file_.get(), &extra, 1) != 0) {
      return Damaged();
    }
    return absl::OkStatus();
  }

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
  std::unique_ptr<InputFile> unpacked_;
};

// Feeds libzip one .npy file, as it asks for the bytes.
class NpyFeed {
 public:
  NpyFeed(const ArraySource& array, absl::Status& failure)
      : bytes_(array.bytes),
        widens_(array.type.dtype == DType::kBfloat16),
        pending_(NpyHeader({widens_ ? DType::kFloat32 : array.type.dtype, array.type.shape})),
        size_(std::ssize(pending_) + bytes_->size() * (widens_ ? 2 : 1)),
        failure_(failure) {}

  static zip_int64_t Answer(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    NpyFeed& feed = *static_cast<NpyFeed*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT: {
        // The size tells libzip whether the member needs zip64.
        auto* status = static_cast<zip_stat_t*>(data);
        zip_stat_init(status);
        status->size = feed.size_;
        status->valid = ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      }
      case ZIP_SOURCE_READ:
        return feed.Read(static_cast<char*>(data), length);
      case ZIP_SOURCE_ERROR: {
        const zip_error_t error{.zip_err = ZIP_ER_READ};
        return zip_error_to_data(&error, data, length);
      }
      default:
        return 0;
    }
  }

 private:
  int64_t Read(char* out, size_t length) {
    if (handed_ == pending_.size()) failure_.Update(Refill());
    if (!failure_.ok()) return -1;
    const size_t count = pending_.copy(out, length, handed_);
    handed_ += count;
    return static_cast<int64_t>(count);
  }

  absl::Status Refill() {
    HASHERY_ASSIGN_OR_RETURN(pending_, bytes_->ReadUpTo(offset_, kCopyBytes));
    offset_ += std::ssize(pending_);
    handed_ = 0;
    if (!widens_) return absl::OkStatus();
    std::string wide(2 * pending_.size(), '\0');
    for (size_t i = 0; i < pending_.size(); i += 2) std::memcpy(&wide[2 * i + 2], &pending_[i], 2);
    pending_ = std::move(wide);
    return absl::OkStatus();
  }

  ByteSource* bytes_;
  bool widens_;
  std::string pending_;
  int64_t size_;
  absl::Status& failure_;
  size_t handed_ = 0;
  int64_t offset_ = 0;
};

bool AddMember(zip* archive, const std::string& name, NpyFeed& feed) {
  zip_source_t* source = zip_source_function(archive, NpyFeed::Answer, &feed);
  if (source == nullptr) return false;
  const int64_t position = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (position < 0) zip_source_free(source);
  return position >= 0 && zip_set_file_compression(archive, position, ZIP_CM_STORE, 0) == 0;
}

absl::StatusOr<std::unique_ptr<ByteSource>> OpenMember(const std::shared_ptr<zip>& archive,
                                                       int position, const std::string& name) {
  zip_stat_t status;
  if (zip_stat_index(archive.get(), position, 0, &status) != 0 || status.size > INT64_MAX) {
    return InvalidArgument("the archive's entry for ", Quoted(name), " is damaged");
  }
  return std::make_unique<Member>(archive, position, status.size);
}

}  // namespace

absl::StatusOr<ArrayArchive> OpenNpz(const InputFile& file) {
  const int descriptor = dup(file.descriptor());
  if (descriptor < 0) return FileError("cannot open it");
  int code = 0;
  zip* opened = zip_fdopen(descriptor, 0, &code);
  if (opened == nullptr) {
    close(descriptor);
    return InvalidArgument("not a .npz file, or one that is cut short: ", ErrorText(code));
  }
  const std::shared_ptr<zip> owner(opened, zip_discard);
  ArrayArchive archive;
  for (int64_t i = 0; i < zip_get_num_entries(opened, 0); ++i) {
    const char* name = zip_get_name(opened, i, 0);
    if (name == nullptr) return InvalidArgument("the archive is damaged: ", zip_strerror(opened));
    archive.names.emplace_back(absl::StripSuffix(name, ".npy"));
  }
  if (archive.names.empty()) return InvalidArgument("the archive holds no arrays");
  const char* comment = zip_get_archive_comment(opened, nullptr, ZIP_FL_ENC_RAW);
  for (const absl::string_view line : absl::StrSplit(absl::NullSafeStringView(comment), '\n')) {
    if (const size_t equals = line.find('='); equals != absl::string_view::npos) {
      archive.metadata.emplace(line.substr(0, equals), line.substr(equals + 1));
    }
  }
  archive.open_file = [owner, names = archive.names](int position) {
    return OpenMember(owner, position, names[position]);
  };
  archive.open_array = [owner, names = archive.names](int position) -> absl::StatusOr<ArrayReader> {
    HASHERY_ASSIGN_OR_RETURN(auto member, OpenMember(owner, position, names[position]));
    return WithContext(OpenNpy(std::move(member)), absl::StrCat("array ", Quoted(names[position])));
  };
  return archive;
}

absl::Status WriteNpz(const OutputFile& file, const std::vector<ArraySource>& arrays,
                      const Metadata& metadata) {
  // libzip reads the feeds when the archive is closed.
  absl::Status feed_failure;
  std::deque<NpyFeed> feeds;

  int code = 0;
  std::unique_ptr<zip, void (*)(zip*)> archive(
      zip_open(file.temporary_path().c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  if (archive == nullptr) {
    return absl::FailedPreconditionError("cannot write it: " + ErrorText(code));
  }
  const auto failure = [&] {
    feed_failure.Update(absl::FailedPreconditionError(
        absl::StrCat("cannot write it: ", zip_strerror(archive.get()))));
    return feed_failure;
  };
  for (const ArraySource& array : arrays) {
    NpyFeed& feed = feeds.emplace_back(array, feed_failure);
    if (!AddMember(archive.get(), array.name + ".npy", feed)) return failure();
  }
  const std::string comment = absl::StrJoin(metadata, "\n", absl::PairFormatter("="));
  if (zip_set_archive_comment(archive.get(), comment.data(), comment.size()) != 0 ||
      zip_close(archive.get()) != 0) {
    return failure();
  }
  std::ignore = archive.release();  // A close that succeeds frees it.
  return absl::OkStatus();
}

}  // namespace hashery::formats
