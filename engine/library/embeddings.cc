// Pool and Update, for one table and for many.

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/internal/limits.h"
#include "engine/embedding/lookups.h"
#include "engine/embedding/updates.h"
#include "engine/library/engine.h"
#include "engine/library/internal/shared_device.h"

namespace hashery::engine {
namespace {

using library::Arguments;

absl::StatusOr<embedding::Lookup> Read(hashery::Table& table, const PoolArgs& args,
                                       Arguments& given) {
  HASHERY_ASSIGN_OR_RETURN(embedding::Lookup lookup, given.Lookup(table.spec(), args));
  lookup.bags.table = &table;
  return lookup;
}

absl::StatusOr<embedding::Update> Read(hashery::Table& table, const UpdateArgs& args,
                                       Arguments& given) {
  HASHERY_ASSIGN_OR_RETURN(embedding::Bags bags,
                           given.Bags(table.spec(), args.keys, args.bags, args.column));
  bags.table = &table;
  HASHERY_RETURN_IF_ERROR(embedding::CheckVectorDtype("gradients", args.gradients.dtype()));
  const TensorType vector{args.gradients.dtype(), table.spec().columns[bags.column].type.shape};
  const embedding::Update update{bags, given.Input("gradients", args.gradients, vector),
                                 vector.dtype, args.rule, args.gradient_scale};
  HASHERY_RETURN_IF_ERROR(given.status());
  HASHERY_RETURN_IF_ERROR(embedding::CheckRule(table.spec(), update));
  return update;
}

// Work that has failed may still be queued, and uses memory that its caller is about to free.
absl::Status AfterWaiting(hashery::Device& device, absl::Status status) {
  status.Update(device.Wait());
  return status;
}

// No table that one of them inserts into is in another.
absl::Status PoolTogether(hashery::Device& device, std::span<const embedding::Lookup> some) {
  embedding::Lookups lookups(device, {some.begin(), some.end()});
  absl::Status status = lookups.Find();
  if (status.ok()) {
    for (size_t i = 0; i < some.size() && status.ok(); ++i) status = lookups.Insert(i);
    // Also after a refusal, since it completes the inserts that came before.
    status.Update(lookups.Pool());
  }
  return AfterWaiting(device, status);
}

absl::Status PoolInOrder(hashery::Device& device, std::span<const embedding::Lookup> lookups) {
  size_t first = 0;
  for (size_t next = 1; next < lookups.size(); ++next) {
    const auto clashes = [&later = lookups[next]](const embedding::Lookup& earlier) {
      return earlier.bags.table == later.bags.table && (earlier.inserts || later.inserts);
    };
    const std::span gathered = lookups.subspan(first, next - first);
    if (std::ranges::none_of(gathered, clashes)) continue;
    HASHERY_RETURN_IF_ERROR(PoolTogether(device, gathered));
    first = next;
  }
  return PoolTogether(device, lookups.subspan(first));
}

// Gives the number of rows that each update changed.
absl::Status UpdateTogether(hashery::Device& device, const std::vector<embedding::Update>& all,
                            std::vector<int64_t>& updated) {
  embedding::Updates updates(device, all);
  absl::Status status = updates.Prepare();
  for (size_t i = 0; i < all.size() && status.ok(); ++i) {
    updated.push_back(updates.UpdatedRows(i).count);
    if (const auto columns = updates.ColumnsWithState(i)) {
      status = all[i].bags.Blame(
          all[i].bags.table->SetColumns(*columns, hashery::Table::LoadSource::kUser));
    }
  }
  if (status.ok()) updates.Apply();
  return AfterWaiting(device, status);
}

}  // namespace

absl::Status Table::Pool(const PoolArgs& args, Stream stream) const {
  return table_->Run(stream, [&](hashery::Table& table, Arguments& given) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const embedding::Lookup lookup, Read(table, args, given));
    return PoolTogether(given.device(), {&lookup, 1});
  });
}

absl::StatusOr<int64_t> Table::Update(const UpdateArgs& args, Stream stream) const {
  std::vector<int64_t> updated;
  const auto update = [&](hashery::Table& table, Arguments& given) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const embedding::Update one, Read(table, args, given));
    return UpdateTogether(given.device(), {one}, updated);
  };
  HASHERY_RETURN_IF_ERROR(table_->Run(stream, update));
  return updated.front();
}

template <typename Entry, typename Work>
absl::Status Device::RunOnMany(absl::string_view field, const std::vector<Entry>& entries,
                               Stream stream, Work work) const {
  if (std::ssize(entries) > kMaxFindsInOneCall) {
    return InvalidArgument(field, ": got ", entries.size(), ", expected at most ",
                           kMaxFindsInOneCall);
  }
  return device_->Run(stream, [&]() -> absl::Status {
    Arguments given(device_->device());
    std::vector<std::string> names(entries.size());
    using Checked = decltype(Read(std::declval<hashery::Table&>(), entries.front().args, given));
    std::vector<typename Checked::value_type> all;
    for (size_t i = 0; i < entries.size(); ++i) {
      names[i] = absl::StrCat(field, "[", i, "]");
      HASHERY_ASSIGN_OR_RETURN(hashery::Table* const table,
                               WithContext(entries[i].table.table_->InTurnOf(*device_), names[i]));
      HASHERY_ASSIGN_OR_RETURN(all.emplace_back(),
                               WithContext(Read(*table, entries[i].args, given), names[i]));
      all.back().bags.table_name = names[i];
    }
    return work(all);
  });
}

absl::Status Device::PoolMany(const std::vector<PoolLookup>& lookups, Stream stream) const {
  return RunOnMany("lookups", lookups, stream, [&](const std::vector<embedding::Lookup>& all) {
    return PoolInOrder(device_->device(), all);
  });
}

absl::StatusOr<std::vector<int64_t>> Device::UpdateMany(const std::vector<TableUpdate>& updates,
                                                        Stream stream) const {
  std::vector<int64_t> updated;
  const auto update = [&](const std::vector<embedding::Update>& all) {
    const auto table_of = [](const embedding::Update& each) { return each.bags.table; };
    for (const embedding::Update& each : all) {
      const auto first = std::ranges::find(all, each.bags.table, table_of);
      if (&*first == &each) continue;
      return InvalidArgument(each.bags.table_name, ": got the table of ", first->bags.table_name,
                             " again; join their keys and gradients in one update");
    }
    return UpdateTogether(device_->device(), all, updated);
  };
  HASHERY_RETURN_IF_ERROR(RunOnMany("updates", updates, stream, update));
  return updated;
}

}  // namespace hashery::engine
