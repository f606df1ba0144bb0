// Requests in Protocol Buffers' text form. A tensor with no elements gets 0, 1, 2 and so on.
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/request_steps.h"

namespace hashery::fuzz {
namespace {

constexpr absl::string_view kSetUpText = R"(
  create_session { name: "t" table { key { dtype: DTYPE_INT64 } track_changes: true
    columns { name: "v" type { dtype: DTYPE_FLOAT32 shape: 2 } default_value { normal { stddev: 1 } } }
    columns { name: "w" type { dtype: DTYPE_INT8 } } } };
  create_session { name: "e" table { key { dtype: DTYPE_UINT8 shape: 13 } index: INDEX_KIND_CUCKOO
    max_rows: 4 when_full: WHEN_FULL_EVICT durability: DURABILITY_ASYNC
    columns { name: "v" type { dtype: DTYPE_FLOAT16 } } } };
  create_session { name: "s" table { key { dtype: DTYPE_INT64 } index: INDEX_KIND_SLAB max_rows: 9
    reuse_rows: false durability: DURABILITY_SNAPSHOT shard { index: 1 count: 2 table_id: 7 } } };
  create_session { name: "g" grid { voxel_size: [1, 1, 1] features { name: "v" }
    features { name: "w" rule: FEATURE_RULE_LATEST } track_changes: true } };
  create_session { name: "o" occupancy { voxel_size: 1 track_changes: true } };
  create_session { name: "c" table { key { dtype: DTYPE_INT64 } admit_after: 2 max_candidates: 4
    max_rows: 4 when_full: WHEN_FULL_EVICT evict_by: EVICT_BY_FREQUENCY track_changes: true
    columns { name: "v" type { dtype: DTYPE_FLOAT32 shape: 2 } on_host: true } } };
  insert { name: "c" keys { $ids } };
  create_session { name: "f" table { key { dtype: DTYPE_INT64 } durability: DURABILITY_NONE
    columns { name: "v" type { dtype: DTYPE_FLOAT32 shape: 2 } } } };
  insert { name: "f" keys { $ids } };
  freeze { name: "f" };
  insert_scan { name: "o" points { $points } max_range: 9 };
  insert { name: "t" keys { $ids } columns { name: "v" values { $pairs } } $id };
  erase { name: "t" keys { dtype: DTYPE_INT64 shape: 1 } };
  insert { name: "e" keys { dtype: DTYPE_UINT8 shape: [3, 13] } };
  insert { name: "s" keys { $ids } $shard };
  insert_points { name: "g" points { $points } time: 1 })";

constexpr absl::string_view kOperationsText = R"(
  find { name: "t" keys { $ids } columns { names: "v" } };
  find { name: "t" keys { dtype: DTYPE_INT64 shape: 4096 } };
  find_many { finds { name: "t" keys { $ids } } finds { name: "s" keys { $ids } $shard } };
  insert { name: "t" keys { $ids } columns { name: "v" values { $pairs } } $id };
  insert { name: "t" keys { $ids } columns { name: "v" values { $pairs } }
    on_conflict: ON_CONFLICT_ADD return_columns { names: "w" } } timeout_micros: 100000000;
  insert { name: "t" keys { dtype: DTYPE_INT64 shape: 4096 } on_conflict: ON_CONFLICT_REPLACE
    columns { name: "v" values { dtype: DTYPE_FLOAT32 shape: [4096, 2] } } };
  insert { name: "e" keys { dtype: DTYPE_UINT8 shape: [3, 13] data: "three keys that are new to it, 39 bytes" }
    return_evicted: true request_id { client: 2 sequence: 3 oldest_pending: 2 in_order: true } };
  insert { name: "s" keys { dtype: DTYPE_INT64 shape: 8 } $shard };
  insert { name: "c" keys { dtype: DTYPE_INT64 shape: 4 } return_evicted: true };
  insert { name: "c" keys { $ids } columns { name: "v" values { $pairs } } on_missing: ON_MISSING_ADMIT };
  erase { name: "t" keys { $ids } };
  pool { name: "c" column: "v" keys { $ids } $bags insert: true };
  update { name: "c" column: "v" keys { $ids } gradients { $pairs } rule { kind: ADAGRAD lr: 1 eps: 1 } };
  pool { name: "t" column: "v" keys { $ids } result_dtype: DTYPE_BFLOAT16 };
  pool { name: "t" column: "v" keys { $ids } $bags mode: POOL_MODE_MEAN insert: true
    padding_key { dtype: DTYPE_INT64 } request_id { client: 4 sequence: 1 } };
  pool_many { pools { name: "t" column: "v" keys { $ids } $bags $weights }
    pools { name: "e" column: "v" keys { dtype: DTYPE_UINT8 shape: [3, 13] } } };
  pool_many { pools { name: "t" column: "v" keys { $ids } insert: true }
    pools { name: "t" column: "v" keys { dtype: DTYPE_INT64 shape: 300 } insert: true } };
  update { name: "t" column: "v" keys { $ids } gradients { $pairs } gradient_scale: 0.5
    rule { kind: SGD lr: 1 weight_decay: 0.1 } request_id { client: 4 sequence: 2 } };
  update { name: "t" column: "v" keys { $ids } $bags $weights
    gradients { dtype: DTYPE_FLOAT16 shape: [2, 2] }
    rule { kind: ADAM lr: 1 eps: 1 beta1: 0.5 beta2: 0.5 } };
  update_many { updates { name: "t" column: "v" keys { $ids } gradients { $pairs }
      rule { kind: ROW_WISE_ADAGRAD lr: 1 eps: 1 } }
    updates { name: "e" column: "v" keys { dtype: DTYPE_UINT8 shape: [3, 13] } $bags mode: POOL_MODE_MEAN
      gradients { dtype: DTYPE_FLOAT32 shape: 2 }
      rule { kind: ADAGRAD lr: 1 eps: 1 initial_accumulator_value: 1 } } };
  read_rows { name: "t" rows { $ids } };
  import_rows { name: "t" end_row: 20 batch { rows { dtype: DTYPE_INT64 shape: 1 data: "\7\0\0\0\0\0\0\0" }
    keys { dtype: DTYPE_INT64 shape: 1 } columns { name: "w" values { dtype: DTYPE_INT8 shape: 1 } } } };
  read_changes { name: "t" query { page_rows: 1 } columns { names: "w" } };
  read_voxel_changes { name: "g" };
  apply_changes { name: "t" keys { dtype: DTYPE_INT64 shape: 1 } erased { $ids } version: "1" };
  reserve { name: "t" capacity: 100 };
  shrink { name: "g" };
  set_index { name: "s" index: INDEX_KIND_CUCKOO };
  get_stats { name: "e" };
  voxelize { points { $points } settings { voxel_size: [4, 4, 4] means: true point_voxels: true } };
  voxelize { points { dtype: DTYPE_FLOAT64 shape: [2, 3] } row_splits { dtype: DTYPE_INT64 shape: 3 }
    settings { voxel_size: [1, 1] range_min: [0, 0] range_max: [9, 9] convention: CONVENTION_MMCV
      max_points_per_voxel: 2 max_voxels: 2 dense: true batch_index: true } };
  insert_points { name: "g" points { $points } pose: [1, 0, 0, 2, 0, 1, 0, 0, 0, 0, 1, 0]
    min_range: 1 max_range: 99 $id };
  find_voxels { name: "g" points { $points } };
  find_voxels { name: "g" cells { $cells } };
  find_nearest { name: "g" points { $points } radius: 2 };
  find_nearest { name: "g" points { $points } radius: inf k: 3 };
  register_points { name: "g" points { $points } method: REGISTER_METHOD_GAUSSIAN max_distance: 2 };
  merge_voxels { name: "g" cells { dtype: DTYPE_INT32 shape: [1, 3] } $id
    states { dtype: DTYPE_UINT64 shape: [1, 10] data: "\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
      "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\200"
      "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0" }
    source { voxel_size: [1, 1, 1] features { name: "v" }
      features { name: "w" rule: FEATURE_RULE_LATEST } } pose: [1, 0, 0, 2, 0, 1, 0, 0, 0, 0, 1, 0] };
  erase_voxels { name: "g" cells { $cells } };
  erase_voxels { name: "g" filter { older_than: 2 outside { sphere { center: [0, 0, 0] radius: 5 } } } };
  insert_scan { name: "o" points { $points } pose: [1, 0, 0, 2, 0, 1, 0, 0, 0, 0, 1, 0]
    origin: [0, 0, 1] min_range: 1 max_range: 20 $id };
  find_cells { name: "o" points { $points } };
  find_cells { name: "o" cells { $cells } };
  cast_rays { name: "o" directions { $points } origins { $points } max_range: 9 };
  cast_rays { name: "o" directions { $points } origin: [0, 0, 0] max_range: 9 };
  scan_cells { name: "o" page_rows: 2 filter { state: CELL_STATE_FREE } };
  erase_cells { name: "o" filter { outside { sphere { center: [0, 0, 0] radius: 2 } } } };
  read_costmap { name: "o" z: [0, 9] x: [-9, 9] };
  read_block_changes { name: "o" };
  create_session { name: "n" occupancy { voxel_size: 2 hit: 0.9 miss: 0.1 clamp: [0.2, 0.8] } };
  create_session { name: "n" exist_ok: true $id table { key { dtype: DTYPE_INT64 } ttl_seconds: 100
    capacity: 9 memory_limit_bytes: 1000000 durability: DURABILITY_NONE
    columns { name: "v" type { dtype: DTYPE_FLOAT32 shape: 2 } default_value { uniform { high: 1 } } }
    columns { name: "w" type { dtype: DTYPE_INT8 } default_value { constant { dtype: DTYPE_INT8 } } } } };
  create_session { name: "n" grid { voxel_size: [1, 2, 3] origin: [1, 1, 1] max_voxels: 2
    covariance: true features { name: "v" rule: FEATURE_RULE_VOTE classes: 3 } } };
  get_session { name: "g" };
  list_sessions {};
  clear_session { name: "e" };
  add_column { name: "t" request_id { client: 3 sequence: 1 }
    column { name: "x" type { dtype: DTYPE_FLOAT16 shape: 3 } default_value { normal { stddev: 1 } } } };
  move_column { name: "t" column: "v" on_host: true };
  drop_column { name: "t" column: "v" request_id { client: 3 sequence: 2 } };
  freeze { name: "t" };
  thaw { name: "f" };
  delete_session { name: "s" };
  rename_session { name: "e" new_name: "t" replace: true };
  rename_session { name: "s" new_name: "m" replaced_id: 0 expect { table_id: 7 } };
  create_session { name: "g" exist_ok: true required_options: ["durability", "features"]
    grid { voxel_size: [1, 1, 1] features { name: "v" } features { name: "w" rule: FEATURE_RULE_LATEST } } };
  create_session { name: "n" table { key { dtype: DTYPE_UINT8 shape: 16 } string_keys: true } };
  create_session { name: "n" table { key { dtype: DTYPE_INT64 }
    columns { name: "v" type { dtype: DTYPE_BFLOAT16 } steps: 7 }
    columns { name: "v.sum" type { dtype: DTYPE_FLOAT32 } is_state: true is_added: true } } };
  release_results { clients: [1, 2] };
  promote {};
  get_server_info {})";

// Buffer 1 exists from the start.
constexpr absl::string_view kOthersText = R"(
  scan { name: "t" columns { names: "w" } page_rows: 1 } $room;
  scan { name: "s" $shard };
  scan_voxels { name: "g" page_rows: 1
    filter { min_count: 1 inside { box { min: [0, 0, 0] max: [9, 9, 9] } } } };
  operation { find { name: "t" keys { $ids staged { buffer: 1 offset: 8 } } } } $room;
  operation { insert { name: "t" keys { $ids staged { buffer: 1 offset: 64 } }
    columns { name: "v" values { $pairs staged { buffer: 1 offset: 3 } } } } } $room;
  operation { pool { name: "t" column: "v" keys { $ids staged { buffer: 1 offset: 8 } } $bags } } $room;
  operation { update { name: "t" column: "v" keys { $ids } rule { kind: SGD lr: 1 }
    gradients { $pairs staged { buffer: 1 offset: 3 } } } };
  operation { read_rows { name: "t" rows { $ids staged { buffer: 1 } } } };
  operation { insert_points { name: "g" points { $points staged { buffer: 1 offset: 1 } } } };
  operation { voxelize { points { $points staged { buffer: 1 offset: 2 } }
    settings { voxel_size: [1, 1, 1] } } } $room;
  map { name: "f" };
  allocate { kind: BUFFER_KIND_HOST bytes: 100 };
  free: 1)";

// Of three keys.
constexpr absl::string_view kTwoBags =
    R"(row_splits { dtype: DTYPE_INT32 shape: 3 data: "\0\0\0\0\1\0\0\0\3\0\0\0" })";

void ParseRequests(absl::string_view texts, bool are_operations,
                   std::vector<v1::SameHostRequest>& requests) {
  for (const absl::string_view text : absl::StrSplit(texts, ';')) {
    const std::string whole =
        absl::StrReplaceAll(text, {{"$ids", "dtype: DTYPE_INT64 shape: 3"},
                                   {"$pairs", "dtype: DTYPE_FLOAT32 shape: [3, 2]"},
                                   {"$points", "dtype: DTYPE_FLOAT32 shape: [3, 5]"},
                                   {"$cells", "dtype: DTYPE_INT32 shape: [2, 3]"},
                                   {"$bags", kTwoBags},
                                   {"$weights", "weights { dtype: DTYPE_FLOAT32 shape: 3 }"},
                                   {"$id", "request_id { client: 1 sequence: 1 }"},
                                   {"$shard", "shard { index: 1 count: 2 }"},
                                   {"$room", "reply_room { buffer: 1 offset: 1000 bytes: 600 }"}});
    v1::SameHostRequest& request = requests.emplace_back();
    google::protobuf::Message* target = &request;
    if (are_operations) target = request.mutable_operation();
    Require(google::protobuf::TextFormat::ParseFromString(whole, target), "a sample parses");
    for (v1::Tensor* tensor : PartsOfType<v1::Tensor>(request)) {
      if (!tensor->has_data()) FillTensor(*tensor);
    }
  }
}

}  // namespace

const std::vector<v1::SameHostRequest>& SetUpRequests() {
  static std::vector<v1::SameHostRequest> requests;
  if (requests.empty()) ParseRequests(kSetUpText, /*are_operations=*/true, requests);
  return requests;
}

const std::vector<v1::SameHostRequest>& SampleRequests() {
  static std::vector<v1::SameHostRequest> requests;
  if (requests.empty()) {
    ParseRequests(kOperationsText, /*are_operations=*/true, requests);
    ParseRequests(kOthersText, /*are_operations=*/false, requests);
  }
  return requests;
}

const std::vector<Step>& StorageSamples() {
  const auto sample = [](Route route, const std::string& text) {
    const std::unique_ptr<google::protobuf::Message> request = NewRequest(route);
    Require(google::protobuf::TextFormat::ParseFromString(text, request.get()), "a sample parses");
    return Step{.route = route, .message = request->SerializeAsString()};
  };
  static const std::vector<Step> samples = {
      sample(Route::kSnapshot, R"(name: "t" expect {})"), sample(Route::kBackup, R"(name: "c")"),
      sample(Route::kRestore, R"(name: "t" replace: true)"), sample(Route::kHold, R"(name: "g")")};
  return samples;
}

}  // namespace hashery::fuzz
