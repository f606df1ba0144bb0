#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/session/session.h"
#include "engine/storage/replay.h"

namespace hashery {

// Builds one session's table from its files. It reads on the caller's thread and hands the device
// short pieces of work, so that other sessions go on meanwhile.
class Loader : private RowSink {
 public:
  // `progress` gets the bytes read so far, and stops the load by failing.
  Loader(JobContext& context, std::shared_ptr<MemoryQuotas::Account> account,
         std::function<absl::Status(int64_t)> progress);
  ~Loader() override;

  // Use one of these, once.
  // For a session that the data directory has. Unless all of it loads, no file changes.
  absl::Status Recover(const SessionFiles& files);
  // For a new folder that holds a flushed draft of a snapshot, which a user may have sent.
  absl::Status Adopt(const SessionFiles& files);
  // For a snapshot that another server sends, frame by frame, while the caller writes it to a draft
  // in a new folder. By PublishCopy that draft is flushed. The durability none needs no draft.
  absl::Status BeginCopy(const FileHeader& header, Bytes definition);
  absl::Status AddToCopy(Bytes change);
  absl::Status FinishTable();
  absl::Status PublishCopy(const SessionFiles& files);

  // Known once the definition has been read, even if the load fails later.
  const std::optional<SessionSpec>& spec() const { return replay_->spec(); }

  // After a success.
  // Whether Adopt changed rows, so that its draft no longer holds what the table does.
  bool has_clamped_stamps() const { return has_clamped_stamps_; }
  absl::Status InstallIn(Session& session);

 private:
  // Entries of one array from many small writes, which go to the device together.
  struct Pending {
    std::string rows;
    std::string values;
  };

  // The same for changes to the candidates.
  struct PendingCandidates {
    std::string keys;
    std::string counts;
    int64_t remaining = 0;
  };

  absl::Status Begin(const SessionSpec& spec) override;
  absl::Status ChangeCandidates(const CandidateChange& change) override;
  absl::Status Write(const effect::Write& write, int64_t end) override;
  absl::Status SetColumns(const TableSpec& spec) override;
  absl::Status Advance(int64_t bytes_read) override { return progress_(bytes_read); }

  absl::Status Read(absl::FunctionRef<absl::Status(Replay&)> read);
  void BeginReplay();
  void DropTable();
  // Takes on the arrays that the files have from here on. Returns the definition to load them into.
  TableSpec FollowArrays(const TableSpec& stored);
  Bytes ClampStamps(Bytes stamps, std::vector<uint64_t>& storage);
  absl::Status AddPending(int array, const effect::Write& write, Bytes values);
  absl::Status SendPending(int array);
  absl::Status SendAllPending();
  absl::Status SendPendingCandidates();
  absl::Status SendCandidates(const CandidateChange& change);
  absl::Status Send(int array, int64_t first, Bytes rows, Bytes values);
  absl::Status PublishDraft(const SessionFiles& files, bool keeps_rows);
  void FinishJournal(const SessionFiles& files, uint64_t generation);

  JobContext& context_;
  const std::shared_ptr<MemoryQuotas::Account> account_;
  const std::function<absl::Status(int64_t)> progress_;
  std::optional<Replay> replay_;
  Table::LoadSource source_ = Table::LoadSource::kDataDirectory;
  std::optional<RowArrays> arrays_;
  std::vector<Pending> pending_;
  PendingCandidates pending_candidates_;
  int64_t end_ = 0;
  // Writes to rows from this one on are left out.
  int64_t row_limit_ = kMaxRows;
  // So are the columns that the files go on to drop, once a pass over the files has counted those.
  Replay::Drops all_drops_;
  ArraySet left_out_ = 0;
  // After that pass, each column goes straight to where it ends up.
  std::map<std::string, Placement> last_placements_;
  bool has_clamped_stamps_ = false;
  bool is_copy_ = false;
  LoadedSession loaded_;
};

}  // namespace hashery
