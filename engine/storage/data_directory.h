#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/internal/identity.h"
#include "engine/storage/session_files.h"

namespace hashery {

// Which folder holds which session. There is no list of them, whose damage would cost them all:
// each folder is named for its session, in base32, for a serial number and for the session's id. So
// one rename creates, renames or deletes a session. It also replaces one, since the higher serial
// wins. A follower's folders have its primary's serials, and one that it has copied anew also has a
// count, which settles the tie.
//
// One thread at a time may call, but any may call the const methods other than sessions, and
// NewFolder and Discard.
class DataDirectory {
 public:
  using Folder = std::shared_ptr<SessionFiles>;

  // Creates the directory if need be, locks it, and clears away what a crash left half done.
  static absl::StatusOr<std::unique_ptr<DataDirectory>> Open(
      const std::string& path, FileSystem& file_system = LocalFileSystem());
  // Changes nothing. It too fails while a server has the directory.
  static absl::StatusOr<std::unique_ptr<DataDirectory>> OpenToRead(const std::string& path,
                                                                   FileSystem& file_system);

  const std::map<std::string, Folder>& sessions() const { return sessions_; }
  // A random number that tells this directory from any other, but not from a copy of itself.
  uint64_t id() const { return id_; }
  // Whether a serial lies between this directory's last change and this start, so that only a
  // later copy of the directory can have given it out.
  bool HasMissed(uint64_t serial) const {
    return serial > found_serial_ && serial <= start_serial_;
  }
  uint64_t last_serial() const { return last_serial_; }
  // For a follower that becomes the primary, and knows of the serials up to `known`. It has missed
  // any later ones of its old primary.
  void TakeOverSerials(uint64_t known);
  // Gives DATA_LOSS once the directory has been removed or moved away.
  absl::StatusOr<DiskState> Examine() const;

  // An empty folder that is no session until Name is called, and is gone after a crash until then.
  absl::StatusOr<Folder> NewFolder(uint64_t session_id = RandomId());
  // For a new folder that never got a name.
  static void Discard(const Folder& folder);

  // Gives a new folder, or the session `old_name`, this name, and deletes any other that has it.
  // After a failure here or in Delete, nothing has changed, unless a crash follows before the next
  // success. A follower gives its primary's `serial`, which must not be below the other session's.
  absl::Status Name(const Folder& folder, const std::string& name, const std::string& old_name,
                    std::optional<uint64_t> serial = std::nullopt);
  absl::Status Delete(const std::string& name);

  // For the files that belong to no session. `name` may start with a folder's.
  std::string PathOf(const std::string& name) const { return path_ + "/" + name; }
  absl::StatusOr<std::unique_ptr<File>> OpenFile(const std::string& name) const;
  // Puts on disk all that `fill` passes to its argument, or nothing.
  using Output = std::function<absl::Status(Bytes)>;
  absl::Status WriteFile(const std::string& name,
                         absl::FunctionRef<absl::Status(const Output&)> fill) const;

 private:
  DataDirectory(FileSystem& file_system, const std::string& path)
      : file_system_(file_system), path_(path), sessions_path_(path + "/sessions") {}

  absl::Status Lock(bool writable);
  absl::Status WriteFormat();
  absl::Status ListSessions();
  std::string FreshPath(absl::string_view ending);
  absl::Status MoveDurably(const Folder& folder, const std::string& path);
  absl::Status Settle();

  FileSystem& file_system_;
  const std::string path_;
  const std::string sessions_path_;
  std::unique_ptr<File> lock_;
  uint64_t id_ = 0;
  // The highest serial that was on disk at the start, and the one that the start went on from.
  std::atomic<uint64_t> found_serial_ = 0;
  std::atomic<uint64_t> start_serial_ = 0;
  // The last serial as of the last delete, which leaves no folder to show it.
  uint64_t deleted_serial_ = 0;
  std::atomic<uint64_t> last_serial_ = 0;
  std::map<std::string, Folder> sessions_;
  // Moves that must be on disk before any other is made, or an old session could come back.
  std::vector<std::pair<Folder, std::string>> owed_moves_;
  // Folders to remove after those moves.
  std::vector<Folder> garbage_;
};

}  // namespace hashery
