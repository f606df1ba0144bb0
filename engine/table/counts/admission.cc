#include "engine/table/counts/admission.h"

#include "engine/device/executor.h"
#include "engine/device/sorter.h"
#include "engine/table/table.h"

namespace hashery {
namespace {

using admission_steps::AbsentPart;
using admission_steps::Report;

int64_t UpperHalf(uint64_t sum) { return static_cast<int64_t>(sum >> 32); }
int64_t LowerHalf(uint64_t sum) { return static_cast<int64_t>(sum & UINT32_MAX); }
uint64_t SumOver(const admission_steps::SumRange& range) { return range.end - range.first; }

}  // namespace

size_t KeyAdmission::Add(const Request& request) {
  requests_.push_back(request);
  decisions_.emplace_back();
  return requests_.size() - 1;
}

absl::Status KeyAdmission::Decide() {
  if (requests_.empty()) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(ListAbsentElements());
  Parts<AbsentPart> parts;
  for (size_t i = 0; i < requests_.size(); ++i) {
    const Request& request = requests_[i];
    const auto absent = static_cast<uint32_t>(SumOver(reports_on_host_.data()[i].absent));
    parts.Add({request.keys, request.candidates->view(), static_cast<uint32_t>(request.admit_after),
               absent, reports_.data() + i},
              absent);
  }
  const int64_t count = parts.elements();
  if (count == 0) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(JudgeAbsentElements(parts));

  HASHERY_ASSIGN_OR_RETURN(lists_, device_->Allocate<uint32_t>(4 * count));
  uint32_t* const ranks = lists_.data();
  uint32_t* const admitted = ranks + count;
  uint32_t* const changed = admitted + count;
  uint32_t* const counts = changed + count;
  Scan(*device_, count,
       admission_steps::ListVerdicts{parts, positions_.data(), verdicts_.data(), admitted, ranks,
                                     changed, counts});
  Scan(*device_, count, admission_steps::CountGainsAndLosses{parts, verdicts_.data()});
  HASHERY_RETURN_IF_ERROR(AwaitReports());
  for (size_t i = 0; i < requests_.size(); ++i) {
    const Report& report = reports_on_host_.data()[i];
    const auto [first, end] = report.admitted_and_changed;
    decisions_[i] = {.admitted = {admitted + UpperHalf(first), admitted + UpperHalf(end)},
                     .change = {.keys = requests_[i].keys,
                                .positions = changed + LowerHalf(first),
                                .counts = counts + LowerHalf(first),
                                .length = LowerHalf(end - first),
                                .gained = UpperHalf(SumOver(report.gained_and_lost)),
                                .lost = LowerHalf(SumOver(report.gained_and_lost))}};
  }
  return absl::OkStatus();
}

absl::Status KeyAdmission::ListAbsentElements() {
  const int64_t tables = std::ssize(requests_);
  HASHERY_ASSIGN_OR_RETURN(reports_, device_->Allocate<Report>(tables));
  HASHERY_ASSIGN_OR_RETURN(reports_on_host_,
                           device_->Allocate<Report>(tables, MemoryKind::kPinned));
  admission_steps::ListAbsent list{};
  for (Report* report = reports_.data(); const Request& request : requests_) {
    list.parts.Add({request.rows, request.count, report++}, request.count);
  }
  HASHERY_ASSIGN_OR_RETURN(positions_, device_->Allocate<uint32_t>(list.parts.elements()));
  list.positions = positions_.data();
  device_->Fill(reports_.data(), 0, reports_.bytes());
  Scan(*device_, list.parts.elements(), list);
  return AwaitReports();
}

absl::Status KeyAdmission::JudgeAbsentElements(const Parts<AbsentPart>& parts) {
  const int64_t count = parts.elements();
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> cells,
                           device_->Allocate<uint32_t>(admission_steps::kCellsPerKey * count));
  HASHERY_ASSIGN_OR_RETURN(Sorter<uint32_t> sorter, Sorter<uint32_t>::Create(*device_, count));
  HASHERY_ASSIGN_OR_RETURN(verdicts_, device_->Allocate<admission_steps::Verdict>(count));
  device_->Fill(cells.data(), 0xff, cells.bytes());
  ForEach(*device_, count,
          admission_steps::LabelByKey{parts, positions_.data(), cells.data(), ProcessSeed(),
                                      sorter.keys(), sorter.values()});
  sorter.Sort(0, BitWidth(cells.size() - 1));
  ForEach(*device_, count,
          admission_steps::Judge{parts, positions_.data(), sorter.keys(), sorter.values(),
                                 verdicts_.data()});
  return absl::OkStatus();
}

absl::Status KeyAdmission::AwaitReports() {
  device_->Copy(reports_on_host_.data(), reports_.data(), reports_.bytes());
  return device_->Wait();
}

template <typename Row>
void KeyAdmission::GiveRows(const std::vector<NewRows<Row>>& tables) const {
  admission_steps::GiveRows<Row> step{{}, positions_.data(), verdicts_.data(), lists_.data()};
  for (const auto& [request, new_rows, rows, inserted] : tables) {
    const Report& report = reports_on_host_.data()[request];
    step.parts.Add(
        {new_rows, static_cast<uint32_t>(report.absent.first),
         static_cast<uint32_t>(UpperHalf(report.admitted_and_changed.first)), rows, inserted},
        static_cast<int64_t>(SumOver(report.absent)));
  }
  ForEach(*device_, step.parts.elements(), step);
}

template void KeyAdmission::GiveRows(const std::vector<NewRows<int32_t>>&) const;
template void KeyAdmission::GiveRows(const std::vector<NewRows<int64_t>>&) const;

}  // namespace hashery
