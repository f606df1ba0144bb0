#pragma once

// Works out which elements give their key a row, as if they came one at a time, for several tables
// in shared launches. It changes no table.
//
//   KeyAdmission admission(device);
//   admission.Add({&candidates, keys, count, rows, admit_after});  // For each table.
//   admission.Decide();
//   ...  // Take rows for decision(0).admitted, and apply decision(0).change to the candidates.
//   admission.GiveRows<int64_t>({{0, new_rows, rows, inserted}});

#include <cstdint>
#include <span>
#include <vector>

#include "engine/table/counts/admission_steps.h"
#include "engine/table/counts/candidates.h"

namespace hashery {

class KeyAdmission {
 public:
  struct Request {
    const Candidates* candidates;
    Keys keys;  // They must stay as they are until the change has been applied.
    int64_t count;
    BatchRows rows;  // If null, no key has a row.
    int64_t admit_after;
  };
  struct Decision {
    // The positions of the elements that give their key a row, rising, in device memory.
    std::span<const uint32_t> admitted;
    Candidates::Change change;
  };
  template <typename Row>
  struct NewRows {
    size_t request;
    RowSequence new_rows;
    Row* rows;
    bool* inserted = nullptr;  // Written only for the elements that get a row.
  };

  explicit KeyAdmission(Device& device) : device_(&device) {}

  // Returns the request's number. There may be kTablesPerLaunch, of kMaxElements keys in all.
  size_t Add(const Request& request);
  // Waits for the device.
  absl::Status Decide();
  const Decision& decision(size_t request) const { return decisions_[request]; }

  template <typename Row>
  void GiveRows(const std::vector<NewRows<Row>>& tables) const;

 private:
  absl::Status ListAbsentElements();
  absl::Status JudgeAbsentElements(const Parts<admission_steps::AbsentPart>& parts);
  absl::Status AwaitReports();

  Device* device_;
  std::vector<Request> requests_;
  std::vector<Decision> decisions_;
  Buffer<admission_steps::Report> reports_;
  Buffer<admission_steps::Report> reports_on_host_;
  Buffer<uint32_t> positions_;
  Buffer<admission_steps::Verdict> verdicts_;
  // The four lists of ListVerdicts.
  Buffer<uint32_t> lists_;
};

}  // namespace hashery
