#include "client/cpp/shards/totals.h"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <span>
#include <string>

#include "absl/strings/str_join.h"
#include "client/cpp/shards/rows.h"

namespace hashery::internal {
namespace {

template <typename Report>
void AddFields(const Report& more, Report& total, std::initializer_list<int64_t Report::*> fields) {
  for (const auto field : fields) total.*field += more.*field;
}

void AddCounters(const Counters& more, Counters& total) {
  AddFields(more, total,
            {&Counters::requests, &Counters::launches, &Counters::elements, &Counters::log_syncs,
             &Counters::snapshots, &Counters::dropped});
}

// Zero is no limit.
void AddLimit(int64_t more, int64_t& total) {
  total = more == 0 || total == 0
              ? 0
              : total + std::min(more, std::numeric_limits<int64_t>::max() - total);
}

void AddUsage(const Usage& more, Usage& total) {
  for (const auto field : {&Usage::queued_bytes, &Usage::streams, &Usage::sockets, &Usage::buffers,
                           &Usage::buffer_bytes, &Usage::kept_result_bytes, &Usage::connections,
                           &Usage::descriptors, &Usage::calls}) {
    total.*field += std::min(more.*field, std::numeric_limits<int64_t>::max() - total.*field);
  }
}

template <typename Report>
int64_t GlobalEndRow(const std::vector<Report>& shards) {
  const auto count = static_cast<int>(shards.size());
  int64_t end_row = 0;
  for (int shard = 0; shard < count; ++shard) {
    end_row = std::max(end_row, GlobalRow(shards[shard].end_row - 1, shard, count) + 1);
  }
  return end_row;
}

// Each different text once, with commas between them.
std::string Distinct(const std::vector<ServerInfo>& shards, std::string ServerInfo::* field) {
  std::vector<std::string> texts;
  for (const ServerInfo& shard : shards) {
    const std::string& text = shard.*field;
    if (!text.empty() && std::ranges::count(texts, text) == 0) texts.push_back(text);
  }
  return absl::StrJoin(texts, ", ");
}

}  // namespace

SessionInfo TotalOf(const std::vector<SessionInfo>& shards) {
  SessionInfo total = shards.front();
  for (const SessionInfo& shard : std::span(shards).subspan(1)) {
    AddFields(shard, total,
              {&SessionInfo::size, &SessionInfo::capacity, &SessionInfo::memory_bytes,
               &SessionInfo::evicted, &SessionInfo::expired, &SessionInfo::disk_bytes,
               &SessionInfo::version});
    total.out_of_service = total.out_of_service || shard.out_of_service;
    AddCounters(shard.counters, total.counters);
    total.table.capacity += shard.table.capacity;
    AddLimit(shard.table.max_rows, total.table.max_rows);
    AddLimit(shard.table.memory_limit_bytes, total.table.memory_limit_bytes);
  }
  total.id = total.table.shard.table_id;
  total.receipt.clear();
  total.table.shard = {};
  total.end_row = GlobalEndRow(shards);
  return total;
}

TableStats TotalOf(const std::vector<TableStats>& shards) {
  TableStats total{.index = shards.front().index, .end_row = GlobalEndRow(shards)};
  for (const TableStats& shard : shards) {
    AddFields(shard, total,
              {&TableStats::size, &TableStats::capacity, &TableStats::index_bytes,
               &TableStats::row_bytes, &TableStats::evicted, &TableStats::expired});
    total.load += shard.load * static_cast<double>(shard.capacity);
    std::vector<int64_t>& lengths = total.probe_lengths;
    lengths.resize(std::max(lengths.size(), shard.probe_lengths.size()));
    for (size_t i = 0; i < shard.probe_lengths.size(); ++i) lengths[i] += shard.probe_lengths[i];
  }
  total.load /= static_cast<double>(std::max<int64_t>(total.capacity, 1));
  return total;
}

ServerInfo TotalOf(const std::vector<ServerInfo>& shards) {
  ServerInfo total = shards.front();
  for (const ServerInfo& shard : std::span(shards).subspan(1)) {
    total.memory_bytes += shard.memory_bytes;
    AddLimit(shard.memory_limit_bytes, total.memory_limit_bytes);
    AddLimit(shard.session_memory_limit_bytes, total.session_memory_limit_bytes);
    total.max_message_bytes = std::min(total.max_message_bytes, shard.max_message_bytes);
    total.sessions = std::max(total.sessions, shard.sessions);
    AddCounters(shard.counters, total.counters);
    AddUsage(shard.usage, total.usage);
    AddUsage(shard.limits, total.limits);
  }
  for (const auto field : {&ServerInfo::version, &ServerInfo::device,
                           &ServerInfo::device_description, &ServerInfo::warning}) {
    total.*field = Distinct(shards, field);
  }
  return total;
}

}  // namespace hashery::internal
