#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "client/cli/invocation.h"
#include "client/formats/bytes/spool.h"
#include "client/formats/records.h"

// Without --on-conflict, a key must not get two different values: the rule `keep` would drop one of
// them in silence. The same values again are no conflict, so a load can be run twice.

namespace hashery::cli {

// Compares a file's records with a table.
class TableConflicts {
 public:
  TableConflicts(const Invocation& invocation, TableHandle table);

  // Refuses records whose keys the table has with other values. It passes all under --on-conflict.
  absl::Status Check(const formats::Records& records) const;
  // The same after their insert, for the keys that it found present. Those may have come from an
  // earlier record or another client.
  absl::Status CheckKept(const formats::Records& records, const InsertReply& reply) const;

 private:
  const Invocation& invocation_;
  TableHandle table_;
};

// Compares a file's records with each other. It keeps a digest of each, in TMPDIR once they are
// many.
class FileConflicts {
 public:
  explicit FileConflicts(const Invocation& invocation) : invocation_(invocation) {}

  // Takes the file's next records.
  absl::Status Add(const formats::Records& records);
  // Refuses a file that has a key twice with different values. It passes all under --on-conflict.
  absl::Status Finish();

 private:
  struct Digest {
    uint64_t key;
    uint32_t more_of_key;
    uint32_t values;
    int64_t record;
  };
  struct Extent {
    int64_t offset;
    size_t digests;
  };
  // The digests of some of the keys, few enough to sort in memory.
  struct Bucket {
    std::vector<Digest> digests;
    std::vector<Extent> spilled;
  };

  absl::Status Spill();

  const Invocation& invocation_;
  std::array<Bucket, 256> buckets_;
  std::unique_ptr<formats::Spool> spool_;
  int64_t records_ = 0;
};

}  // namespace hashery::cli
